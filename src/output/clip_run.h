#pragma once

#include "output/output.h"

namespace mutoscope {

// `decode_clip` decodes a whole clip's latents to the output and the observer, and returns the output's path. Progress
// counts frames.
std::string decode_clip(const Decoding& decoding, Networks& networks, Hooks hooks, const OutputDescription& output,
                        const Observer& observer);

}  // namespace mutoscope
