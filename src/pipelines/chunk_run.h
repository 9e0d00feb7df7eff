#pragma once

#include "pipelines/output.h"

namespace mutoscope {

// Runs a chunk-by-chunk job. Each chunk goes through the VAE, if there is a `decoding`, and on to the output and the
// observer as soon as it is finished. A stop leaves an output of the finished chunks, and a failure leaves their
// latents, but the loss of another rank leaves nothing. Returns the seconds spent on decoding and encoding.
double run_chunks(const Job& job, const Decoding* decoding, Networks& networks, Hooks hooks,
                  const OutputDescription& output, const Observer& observer, const Options& options, World& world);

}  // namespace mutoscope
