#pragma once

#include "mutoscope/pipeline.h"

namespace mutoscope {

/// A Setup is all that one video takes: the model, and the request. Presets and records give one, which a program may
/// change before it runs it.
struct Setup {
  Options options;
  Request request;
};

/// The result remakes `video`, which is any output with a record. Each field of `own` that differs from its default
/// goes on top. The files that the record names are looked for where this machine last used them, in the working
/// folder, beside the video, and under `own.options`' folders. One that is missing or has changed throws InputError.
Setup setup_from(const std::string& video, const Setup& own = {}, const Observer& observer = {});

}  // namespace mutoscope
