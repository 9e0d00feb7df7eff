#pragma once

#include <memory>

#include "engine/footage.h"
#include "output/output.h"

namespace mutoscope {

// The result decodes a job's latents and joins them with the job's footage:
// - an extended clip's own frames and sound come first, in place of what its latents would give;
// - what a mask keeps is the clip's own pixels, since the VAE would change them;
// - a given track takes the place of the model's sound.
// `footage` may be null, and must outlive the result.
std::unique_ptr<Decoding> decoding_with(const Footage* footage, const Recipe& recipe, Latents latents, double fps);

// The output records how its video is joined with the footage of `request`, if it is.
void describe_footage(const Footage* footage, const Request& request, OutputDescription& output);

}  // namespace mutoscope
