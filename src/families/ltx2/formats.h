#pragma once

#include "model_files/network_format.h"

namespace mutoscope::ltx2 {

const parts::NetworkFormat& transformer_format();
const parts::NetworkFormat& connectors_format();
const parts::NetworkFormat& projection_format();
const parts::NetworkFormat& vae_format();
const parts::NetworkFormat& audio_vae_format();
const parts::NetworkFormat& vocoder_format();

}  // namespace mutoscope::ltx2
