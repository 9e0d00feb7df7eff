#pragma once

#include "output/output.h"

namespace mutoscope {

// The result is the output's audio, if it has any, which the observer gets too.
Tensor sound_of(const Decoding& decoding, Networks& networks, const Hooks& hooks, const OutputDescription& output,
                const Observer& observer);

// `decode_clip` decodes a whole clip's latents to the output and the observer, and returns the output's path. Progress
// counts frames.
std::string decode_clip(const Decoding& decoding, Networks& networks, Hooks hooks, const OutputDescription& output,
                        const Observer& observer);

}  // namespace mutoscope
