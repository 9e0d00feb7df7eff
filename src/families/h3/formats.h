#pragma once

#include "model_files/network_format.h"

namespace mutoscope::h3 {

const parts::NetworkFormat& transformer_format();
const parts::NetworkFormat& vae_format();
const parts::NetworkFormat& audio_vae_format();

}  // namespace mutoscope::h3
