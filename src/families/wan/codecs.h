#pragma once

#include <memory>
#include "engine/video_codec.h"
#include "families/wan/networks/config.h"

namespace mutoscope::wan {

// `latents` is the shape of the whole clip's latents.
std::shared_ptr<const VideoCodec> make_decoder(const VaeConfig& config, const Shape& latents);
std::shared_ptr<const VideoCodec> make_encoder(const VaeEncoderConfig& config, const Shape& latents);

}  // namespace mutoscope::wan
