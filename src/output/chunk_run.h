#pragma once

#include "output/rescue.h"
#include "output/state_saver.h"

namespace mutoscope {

struct ChunkResult {
  std::string path;    // The output was written to this path.
  double seconds = 0;  // Decoding and encoding took this long.
};

// `run_chunks` runs a chunk-by-chunk job. As soon as a chunk is finished, it goes through the VAE, if there is a
// `decoding`, and on to the output and the observer. A stop leaves the finished chunks in NAME.partial.EXT, and a
// failure leaves their latents. After the last chunk, `final_record` gives a record of the same length as the first.
ChunkResult run_chunks(const Job& job, const Decoding* decoding, Networks& networks, Hooks hooks,
                       const OutputDescription& output, const Observer& observer, const Rescue& rescue,
                       StateSaver& saver, World& world, const std::function<std::string()>& final_record);

}  // namespace mutoscope
