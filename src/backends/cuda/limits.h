#pragma once

#include <cstdint>

namespace mutoscope::cuda {

// The shared memory that a block may have on every GPU from Ampere on: as it is, and if its kernel asks for more.
constexpr int kPlainSharedBytes = 48 << 10;
constexpr int kMostSharedBytes = 99 << 10;

// The sizes at which work is cut up. Tests shrink them, so that small tensors take the paths of large ones.
struct Limits {
  int64_t shared_bytes = kMostSharedBytes;    // of a block. Larger stages spill
  int64_t blocks = (int64_t{1} << 31) - 1;    // along a grid's first axis
  int64_t elements = (int64_t{1} << 31) - 1;  // that one of a library's operands may span
  int64_t slice_bytes = int64_t{256} << 20;   // of f32 sums or scores at a time
  int64_t staging_bytes = int64_t{16} << 20;  // of each pinned buffer
  int64_t bytes_to_tune = int64_t{32} << 20;  // smaller calls take the first launch shape
};

}  // namespace mutoscope::cuda
