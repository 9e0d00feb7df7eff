#pragma once

#include <cstdint>

namespace mutoscope::cuda {

// The sizes at which work is cut up. Tests shrink them, so that small tensors take the paths of large ones.
struct Limits {
  int64_t shared_bytes = 48 << 10;            // what a block may have on every GPU, without asking for more
  int64_t blocks = (int64_t{1} << 31) - 1;    // along a grid's first axis
  int64_t elements = (int64_t{1} << 31) - 1;  // that one of a library's operands may span
  int64_t slice_bytes = int64_t{256} << 20;   // of f32 sums or scores at a time
  int64_t staging_bytes = int64_t{16} << 20;  // of each pinned buffer
  int64_t bytes_to_tune = int64_t{32} << 20;  // smaller calls take the first launch shape
};

}  // namespace mutoscope::cuda
