#pragma once

#include "model_files/assembly.h"
#include "model_files/network_format.h"

namespace mutoscope::ltx2 {

// This is LTX-2.5's diffusion decoder, as diffusers' folder or as upstream's file, which holds the encoder too.
const parts::NetworkFormat& diffusion_decoder_format();

// A diffusion decoder that was given alone gets the encoder from the model's `vae` folder, or from the one beside it.
void lend_encoder(Assembly& assembly);

}  // namespace mutoscope::ltx2
