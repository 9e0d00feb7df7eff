#pragma once

#include <vector>

#include "weights/weights.h"

namespace mutoscope {

struct BlocksOptions {
  bool sensitive = false;  // they are never rounded to 8 bits
};

// Parts of a network that run one after another, and so need not all be in memory: see WeightSet::stream.
template <typename Block>
class Blocks {
 public:
  // `make(index)` gives a block, and declares its weights.
  template <typename Make>
  Blocks(WeightSet& weights, int64_t count, const Make& make, BlocksOptions options = {})
      : weights_(&weights), first_(weights.block_count()) {
    for (int64_t index = 0; index < count; ++index) {
      const size_t first_weight = weights.all().size();
      blocks_.push_back(make(index));
      weights.add_block(first_weight, options.sensitive);
    }
  }

  int64_t size() const { return std::ssize(blocks_); }
  // The fraction that is done after this block.
  double done_after(int64_t index) const { return static_cast<double>(index + 1) / static_cast<double>(size()); }

  // Calls `body(block, index)`.
  template <typename Body>
  void for_each(const Body& body) const {
    for (int64_t index = 0; index < size(); ++index) {
      WeightSet::Turn turn(*weights_, first_ + index);
      body(blocks_[index], index);
      turn.finish();
    }
  }

 private:
  WeightSet* weights_;
  int64_t first_;  // among all of the network's blocks
  std::vector<Block> blocks_;
};

}  // namespace mutoscope
