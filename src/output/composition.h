#pragma once

#include <memory>

#include "engine/footage.h"

namespace mutoscope {

// The result decodes a job's latents and joins them with its footage:
// - an extended clip's own frames and sound come first, in place of what its latents would give;
// - what a mask keeps is the clip's own pixels, since the VAE would change them;
// - a given track takes the place of the model's sound.
// The job must outlive the result.
std::unique_ptr<Decoding> decoding_with_footage(const Job& job, const Recipe& recipe);

}  // namespace mutoscope
