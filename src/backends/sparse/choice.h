#pragma once

#include "backends/sparse/blocks.h"

namespace mutoscope::sparse {

// A Choice says which blocks of keys a block of queries sees exactly. It is the same for all heads.
class Choice {
 public:
  Choice(const AttentionSite& site, int64_t query_rows, int64_t key_rows, bool regroups);

  // These are the blocks before any regrouping.
  const Blocks& queries() const { return queries_; }
  const Blocks& keys() const { return keys_; }
  // This many first blocks hold conditioning, on both sides. They are never regrouped, and always exact as keys.
  int64_t fixed_blocks() const { return fixed_blocks_; }
  // The other blocks of keys compete by their scores.
  int64_t competing_blocks() const { return keys_.count() - fixed_blocks_; }
  // A query block keeps this many of those at a density.
  int64_t kept_at(double density) const;

  // A block of queries sees these blocks of keys, and the fixed ones, exactly at any density. Some may not exist.
  Span always_exact(int64_t query_block) const;
  bool is_always_exact(int64_t query_block, int64_t key_block) const;

  // `scores` has one entry for each block of keys. The result has the blocks' ranks from 0, and is -1 for those that
  // are exact at any density.
  std::vector<int32_t> ranks(int64_t query_block, std::span<const float> scores) const;
  // The result lists, in order, the blocks whose rank is below `kept`.
  std::vector<int32_t> exact_blocks(int64_t query_block, std::span<const float> scores, int64_t kept) const;

 private:
  Blocks queries_;
  Blocks keys_;
  int64_t fixed_blocks_ = 0;
  std::vector<bool> is_dense_;  // There is one for each fixed block of queries.
  bool has_neighbours_;         // Regrouped blocks have none.
  int64_t rows_per_token_;
  int64_t earlier_keys_;  // This many keys come from earlier chunks.
};

}  // namespace mutoscope::sparse
