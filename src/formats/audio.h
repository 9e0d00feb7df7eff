#pragma once

#include <stop_token>
#include <string>

#include "core/tensor.h"

namespace mutoscope {

// The result is the start of the audio in a sound or video file, as f32 [2, samples] at this rate. Mono goes to both
// channels, and surround sound is mixed down. The result is no tensor if the file has no audio stream.
Tensor read_stereo(const std::string& path, int64_t rate, int64_t most_samples, const std::stop_token& stop);

}  // namespace mutoscope
