#pragma once

#include "backends/sparse/errors.h"
#include "backends/sparse/pooled_head.h"

namespace mutoscope::sparse {

// A Sample is a few of a head's queries, whose dense results show what sparsity costs.
class Sample {
 public:
  // The sample has this many parts of kBlock queries, which may be worked on at once.
  static constexpr int64_t kParts = kSampledQueries / kBlock;

  // The head has been pooled.
  Sample(const Kernel& kernel, const PooledHead& head);

  // This comes before the calls below.
  void attend_densely(int64_t part);

  // `try_densities` finds each query's error at every density of a ladder.
  void try_densities(int64_t part);
  // The result is then the fewest competing blocks that a block of queries must keep to stay within `error`.
  int64_t least_kept_within(double error) const;

  // The result is the error of what was written to the head's result.
  double error_reached() const;

 private:
  SampleErrors errors() const;
  std::span<const float> dense_output(int64_t query) const {
    return row_of(dense_[query / kBlock].outputs, query % kBlock);
  }

  const Kernel& kernel_;
  const PooledHead& head_;
  // These three have an entry for each query.
  std::vector<int32_t> rows_;
  std::vector<int32_t> blocks_;
  std::vector<float> weights_;
  std::vector<int32_t> all_key_blocks_;
  std::array<Attended, kParts> dense_;
  std::vector<int64_t> ladder_;
  Tensor squared_errors_;  // f32 [queries, rungs]
};

}  // namespace mutoscope::sparse
