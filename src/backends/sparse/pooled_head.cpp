#include "backends/sparse/pooled_head.h"

#include <cmath>
#include <limits>

#include "backends/sparse/regrouping.h"

namespace mutoscope::sparse {
namespace {

constexpr float kLeftOut = -std::numeric_limits<float>::infinity();

// The scores become their softmax, in which each counts `copies(index)` times. The result is the log of its
// denominator.
template <typename Copies>
float take_softmax(std::span<float> scores, Copies copies) {
  const float largest = std::ranges::max(scores);
  if (largest == kLeftOut) {
    std::ranges::fill(scores, 0.0F);
    return kLeftOut;
  }
  float total = 0;
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    // A lower weight would be subnormal, and so slow to multiply.
    scores[i] = scores[i] - largest < -60 ? 0 : static_cast<float>(copies(i)) * std::exp(scores[i] - largest);
    total += scores[i];
  }
  for (float& weight : scores) weight /= total;
  return largest + std::log(total);
}

}  // namespace

PooledHead::PooledHead(const Kernel& kernel, const Choice& choice, Head head, float scale)
    : kernel_(kernel),
      choice_(choice),
      head_(std::move(head)),
      scale_(scale),
      blocks_{choice.queries(), choice.keys()},
      held_(kernel.hold(head_.k, head_.v, keys())),
      mean_queries_(Tensor::empty({queries().count(), head_.q.size(1)})),
      mean_keys_(Tensor::empty({keys().count(), head_.k.size(1)})),
      mean_values_(Tensor::empty(mean_keys_.shape())),
      centre_(head_.k.size(1)),
      centre_scores_(head_.q.size(0)),
      straying_(head_.q.size(0)) {}

std::span<int32_t> PooledHead::free_rows(int side) {
  return blocks_[side].rows().subspan(choice_.fixed_blocks() * kBlock);
}

void PooledHead::measure_spread(int side) {
  covariances_[side] = covariance_of(kernel_, rows_of(side), free_rows(side));
}

void PooledHead::regroup(int side) {
  sparse::regroup(kernel_, rows_of(side), covariances_[side], covariances_[1 - side], free_rows(side));
}

void PooledHead::pool_keys(int64_t part, int64_t parts) {
  for (int64_t block = part; block < keys().count(); block += parts) {
    take_mean(kernel_.gather(head_.k, keys()[block]), row_of(mean_keys_, block));
    take_mean(kernel_.gather(head_.v, keys()[block]), row_of(mean_values_, block));
    held_->load(block);
  }
}

void PooledHead::centre_keys() {
  take_mean(mean_keys_, centre_);
  for (int64_t block = 0; block < keys().count(); ++block) add_scaled(row_of(mean_keys_, block), -1, centre_);
}

void PooledHead::pool_queries(int64_t part, int64_t parts) {
  for (int64_t block = part; block < queries().count(); block += parts) {
    const Indexes rows = queries()[block];
    const Tensor values = kernel_.gather(head_.q, rows);
    const std::span<float> mean = row_of(mean_queries_, block);
    take_mean(values, mean);
    const int64_t first = rows.data() - queries().rows().data();
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      straying_[first + i] = squared_distance(row_of(values, i), mean);
      centre_scores_[rows[i]] = scale_ * dot(row_of(values, i), centre_);
    }
  }
}

Tensor PooledHead::scores_of(Indexes query_blocks) const {
  const Tensor means = kernel_.gather(mean_queries_, query_blocks);
  for (float& value : means.floats()) value *= scale_;
  return kernel_.multiply(means, mean_keys_.permute({1, 0}));
}

int64_t PooledHead::attend(Indexes query_blocks, int64_t kept) const {
  const Tensor scores = scores_of(query_blocks);
  std::vector<std::vector<int32_t>> exact(query_blocks.size());
  std::vector<Attended> work;
  int64_t pairs = 0;
  for (int64_t i = 0; i < std::ssize(query_blocks); ++i) {
    exact[i] = choice_.exact_blocks(query_blocks[i], row_of(scores, i), kept);
    work.push_back({queries()[query_blocks[i]], exact[i]});
    for (const int32_t block : exact[i]) pairs += std::ssize(work[i].queries) * std::ssize(keys()[block]);
  }
  held_->attend(head_.q, work);
  if (head_.coarse_gate) {
    add_coarse_branch(scores, work);
  } else if (kept < choice_.competing_blocks()) {
    add_other_blocks(scores, work);
  }
  for (const Attended& attended : work) kernel_.scatter(attended.outputs, attended.queries, head_.y);
  return pairs;
}

// A block that is not exact joins the softmax as copies of its mean key and its mean value. `scores` is overwritten.
void PooledHead::add_other_blocks(const Tensor& scores, std::span<Attended> work) const {
  std::vector<float> log_totals(work.size());
  for (int64_t i = 0; i < std::ssize(work); ++i) {
    const std::span<float> row = row_of(scores, i);
    for (const int32_t block : work[i].key_blocks) row[block] = kLeftOut;
    log_totals[i] = take_softmax(row, [this](int64_t block) { return keys()[block].size(); });
  }
  const Tensor others = kernel_.multiply(scores, mean_values_);  // [query blocks, dim]
  for (int64_t i = 0; i < std::ssize(work); ++i) {
    for (int64_t query = 0; query < std::ssize(work[i].queries); ++query) {
      const float share = 1 / (1 + std::exp(centred_log_total(work[i], query) - log_totals[i]));
      const std::span<float> output = row_of(work[i].outputs, query);
      add_scaled(output, -share, output);
      add_scaled(output, share, row_of(others, i));
    }
  }
}

// VSA drops the other blocks, and adds a gated attention among the means of all blocks. `scores` is overwritten.
void PooledHead::add_coarse_branch(const Tensor& scores, std::span<Attended> work) const {
  for (int64_t i = 0; i < std::ssize(work); ++i) take_softmax(row_of(scores, i), [](int64_t) { return 1; });
  const Tensor coarse = kernel_.multiply(scores, mean_values_);  // [query blocks, dim]
  for (int64_t i = 0; i < std::ssize(work); ++i) {
    const Tensor gates = kernel_.gather(head_.coarse_gate, work[i].queries);
    for (int64_t query = 0; query < gates.size(0); ++query) {
      const std::span<float> gated = row_of(gates, query);
      std::ranges::transform(gated, row_of(coarse, i), gated.begin(), std::multiplies());
      add_scaled(row_of(work[i].outputs, query), 1, gated);
    }
  }
}

}  // namespace mutoscope::sparse
