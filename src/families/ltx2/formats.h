#pragma once

#include "model_files/network_format.h"

namespace mutoscope::ltx2 {

const parts::NetworkFormat& transformer_format();
const parts::NetworkFormat& connectors_format();
const parts::NetworkFormat& projection_format();
const parts::NetworkFormat& vae_format();
const parts::NetworkFormat& audio_vae_format();
const parts::NetworkFormat& vocoder_format();
const parts::NetworkFormat& duration_head_format();

// The config gets what the shapes tell of the video VAE's encoder.
void measure_vae_encoder(const Checkpoint& weights, parts::Config& config);

}  // namespace mutoscope::ltx2
