#pragma once

#include <span>
#include <vector>

#include "backends/sparsity.h"

namespace mutoscope::sparse {

// A block has at most this many rows.
constexpr int64_t kBlock = 64;

using Indexes = std::span<const int32_t>;

// The result is 0, 1, ..., count - 1.
std::vector<int32_t> indexes_below(int64_t count);

// Blocks cut the rows of one head's queries, or of its keys and values, into groups.
class Blocks {
 public:
  // Every block except the last is full.
  static Blocks consecutive(int64_t rows);
  // Each run of conditioning is cut by itself, and the video is cut into cubes of 4 x 4 x 4 tokens, as in VSA.
  static Blocks cubes(const AttentionSite& site);

  int64_t count() const { return std::ssize(starts_) - 1; }
  Indexes operator[](int64_t block) const {
    return Indexes(rows_).subspan(starts_[block], starts_[block + 1] - starts_[block]);
  }
  // These are the rows of all blocks, in order. Permuting them regroups the blocks.
  std::span<int32_t> rows() { return rows_; }
  Indexes rows() const { return rows_; }

 private:
  void add_consecutive(int64_t count);

  std::vector<int32_t> rows_;
  std::vector<int64_t> starts_{0};
};

}  // namespace mutoscope::sparse
