#pragma once

#include "model_files/network_format.h"

namespace mutoscope::wan {

const parts::NetworkFormat& transformer_format();
const parts::NetworkFormat& vae_format();
const parts::NetworkFormat& clip_format();

}  // namespace mutoscope::wan
