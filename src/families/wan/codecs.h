#pragma once

#include <memory>
#include "engine/tiled_codec.h"
#include "engine/window_runner.h"
#include "families/wan/networks/config.h"

namespace mutoscope::wan {

// `latents` is the shape of the whole clip's latents.
std::shared_ptr<const VideoCodec> make_decoder(const VaeConfig& config, const Shape& latents);
std::shared_ptr<const VideoCodec> make_encoder(const VaeEncoderConfig& config, const Shape& latents);

// `model` must outlive the result.
Codecs codecs_of(const ModelFolder& model, int64_t space_stride);

// The user gets a note if the plan has cut the encoder's frames into tiles.
void note_tiles(const TiledEncoding& encoding, const NoteSink& note);

}  // namespace mutoscope::wan
