#pragma once

#include <memory>

#include "engine/video_codec.h"
#include "engine/window_runner.h"

// These functions run the encoders of the two VAEs.
namespace mutoscope::ltx2 {

// `latents` is [channels, frames, height, width].
std::shared_ptr<const VideoCodec> make_encoder(const ModelFolder& model, const Shape& latents);
// `model` must outlive the result.
Codecs codecs_of(const ModelFolder& model, int64_t space_stride);

}  // namespace mutoscope::ltx2
