#pragma once

#include <array>

#include "backends/sparse/choice.h"
#include "backends/sparse/kernel.h"

namespace mutoscope::sparse {

// A PooledHead is a head whose rows are cut into blocks, with the mean of each block.
class PooledHead {
 public:
  PooledHead(const Kernel& kernel, const Choice& choice, Head head, float scale);

  // These stages come before attention, in this order. A stage's sides or parts may run at once.
  // The first two regroup the queries (side 0) and the keys (side 1), and may be left out.
  void measure_spread(int side);
  void regroup(int side);
  void pool_keys(int64_t part, int64_t parts);
  void centre_keys();
  void pool_queries(int64_t part, int64_t parts);

  // `attend` writes the results of some blocks of queries, which keep this many of the competing blocks of keys. It
  // returns the number of pairs of a query and a key that it computed exactly.
  int64_t attend(Indexes query_blocks, int64_t kept) const;

  const Head& head() const { return head_; }
  const Choice& choice() const { return choice_; }
  const Blocks& queries() const { return blocks_[0]; }
  const Blocks& keys() const { return blocks_[1]; }
  const KeyBlocks& held() const { return *held_; }
  const Tensor& mean_values() const { return mean_values_; }
  // The result scores the mean of each of these blocks against that of each block of keys, as [query blocks, key
  // blocks].
  Tensor scores_of(Indexes query_blocks) const;
  // Those scores are for centred keys. This gives the log of a query's exact denominator for the same keys.
  float centred_log_total(const Attended& attended, int64_t query) const {
    return attended.log_totals[query] - centre_scores_[attended.queries[query]];
  }
  // Each query has its squared distance from its block's mean, in the order of the blocks' rows.
  std::span<const float> straying() const { return straying_; }

 private:
  std::span<int32_t> free_rows(int side);
  const Tensor& rows_of(int side) const { return side == 0 ? head_.q : head_.k; }
  void add_other_blocks(const Tensor& scores, std::span<Attended> work) const;
  void add_coarse_branch(const Tensor& scores, std::span<Attended> work) const;

  const Kernel& kernel_;
  const Choice& choice_;
  Head head_;
  float scale_;
  std::array<Blocks, 2> blocks_;
  std::array<Tensor, 2> covariances_;
  std::unique_ptr<KeyBlocks> held_;
  // These three are f32 [blocks, dim].
  Tensor mean_queries_;
  Tensor mean_keys_;
  Tensor mean_values_;
  // The mean of the blocks' keys is taken off them. Every query scores that part exactly, and not as its block's mean
  // does.
  std::vector<float> centre_;
  std::vector<float> centre_scores_;  // There is one for each query.
  std::vector<float> straying_;
};

}  // namespace mutoscope::sparse
