#pragma once

#include "mutoscope/pipeline.h"

namespace mutoscope {

/// A Setup is all that one video takes: the model, and the request. Presets and records give one, which a program may
/// change before it runs it.
struct Setup {
  Options options;
  Request request;
};

}  // namespace mutoscope
