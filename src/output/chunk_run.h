#pragma once

#include "output/rescue.h"

namespace mutoscope {

struct ChunkResult {
  std::string path;    // of the output
  double seconds = 0;  // spent on decoding and encoding
};

// Runs a chunk-by-chunk job. Each chunk goes through the VAE, if there is a `decoding`, and on to the output and the
// observer as soon as it is finished. A stop leaves those chunks in NAME.partial.EXT, and a failure leaves their
// latents.
ChunkResult run_chunks(const Job& job, const Decoding* decoding, Networks& networks, Hooks hooks,
                       const OutputDescription& output, const Observer& observer, const Rescue& rescue, World& world);

}  // namespace mutoscope
