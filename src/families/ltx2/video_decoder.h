#pragma once

#include "engine/video_codec.h"

namespace mutoscope::ltx2 {

// `latents` is [channels, frames, height, width].
std::shared_ptr<const VideoCodec> make_decoder(const ModelFolder& model, const Shape& latents);

}  // namespace mutoscope::ltx2
