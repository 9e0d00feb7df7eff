#include "backends/cuda/sparse.h"

#include <algorithm>
#include <bit>

#include "backends/sparse/errors.h"

namespace mutoscope::cuda {
namespace {

constexpr int kSampled = SampleKernel::kQueries;
static_assert(kSampled == sparse::kSampledQueries && kBlockRows == sparse::kBlock);

// DeviceBlocks are the blocks of all heads' queries, or of their keys.
class DeviceBlocks {
 public:
  DeviceBlocks(const SparseTools& tools, const sparse::Blocks& blocks, bool are_cubes)
      : order_{narrow_size(std::ssize(blocks.rows())), narrow_size(blocks.count())} {
    if (!are_cubes) return;
    std::vector<int32_t> rows(blocks.count() * kBlockRows, -1);
    std::vector<int32_t> sizes(blocks.count());
    for (int64_t block = 0; block < blocks.count(); ++block) {
      std::ranges::copy(blocks[block], rows.begin() + block * kBlockRows);
      sizes[block] = narrow_size(std::ssize(blocks[block]));
    }
    rows_ = tools.transfers.upload_integers(rows);
    sizes_ = tools.transfers.upload_integers(sizes);
    order_.sizes = data_of<int32_t>(sizes_);
  }

  void regroup(Tensor rows) {
    rows_ = std::move(rows);
    order_.head_stride = rows_.size(1);
  }

  RowOrder from_head(int64_t head) const {
    RowOrder order = order_;
    if (rows_) order.rows = data_of<int32_t>(rows_) + head * order.head_stride;
    return order;
  }

 private:
  RowOrder order_;
  Tensor rows_;
  Tensor sizes_;
};

// A Batch is some heads on their way through the stages. The constructor pools and ranks their blocks.
class Batch {
 public:
  Batch(const SparseTools& tools, const sparse::Choice& choice, const BlockAttention& job, const Tensor& always_exact,
        bool in_int8)
      : tools_(tools), choice_(choice), job_(job), heads_(job.heads) {
    const Tensor mean_keys = pooled(job.k, job.keys);
    mean_queries_ = pooled(job.q, job.queries);
    mean_values_ = pooled(job.v, job.keys);
    key_centre_ = mean_of_blocks(mean_keys);
    job_.key_centre = head_rows_of(key_centre_);
    tiles_ = tools.attention.tiles_for(job_, in_int8);

    // This leaves scale * (mean key - centre).
    const Tensor factors = tools.transfers.upload(Tensor::from(std::array{-1.0F, job.scale}, {2, 1}), DType::f32);
    const Shape& shape = mean_keys.shape();
    tools.kernels.combine(key_centre_.broadcast(shape), {.gate = factors[0].broadcast(shape), .residual = mean_keys},
                          mean_keys);
    tools.kernels.combine(mean_keys, {.gate = factors[1].broadcast(shape)}, mean_keys);
    tools.products.multiply({mean_queries_, mean_keys, scores_});

    const auto padded = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(choice.competing_blocks())));
    tools.kernels.run(RankKernel{ranking(), padded, data_of<int32_t>(always_exact)}, heads_ * job.queries.blocks,
                      ceil_div(padded, 4), Stage::floats_for(int64_t{2} * padded));
  }

  // This draws each head's sample, and computes it densely.
  void draw_sample() {
    const Tensor straying = allocate({job_.queries.count}, DType::f32);
    find_distances(job_.q, job_.queries, head_rows_of(mean_queries_), kBlockRows, straying);
    measures_ = tools_.device.allocate({kMeasures, heads_, kSampled}, DType::f32);
    sampled_rows_ = allocate({kSampled}, DType::i32);
    sampled_blocks_ = allocate({kSampled}, DType::i32);
    tools_.kernels.run(SampleKernel{data_of<float>(straying), job_.queries, data_of<int32_t>(sampled_rows_),
                                    data_of<int32_t>(sampled_blocks_), data_of<float>(measures_[kWeight])},
                       heads_, kSampled, SampleKernel::kStageFloats);
    sampled_queries_ = tools_.kernels.contiguous(
        tools_.attention.pooled(job_.q, heads_, job_.width, sampled_order(), 1), job_.q.first.dtype);
    dense_ = attend_with_sample(false);

    const HeadRows results = head_rows_of(dense_.results);
    const Tensor mean_value = mean_of_blocks(mean_values_);
    find_distances(results, consecutive(kSampled), {}, 1, measures_[kAboutZero]);
    find_distances(results, consecutive(kSampled), head_rows_of(mean_value), kSampled, measures_[kAboutMean]);
  }

  std::vector<int32_t> least_kept_within(double error) const {
    const std::vector<int64_t> ladder = sparse::ladder_for(choice_);
    const int rungs = narrow_size(std::ssize(ladder));
    std::vector<int32_t> kept(heads_, narrow_size(choice_.competing_blocks()));
    if (rungs == 0) return kept;
    const Tensor steps = tools_.transfers.upload_integers(std::vector<int32_t>(ladder.begin(), ladder.end()));
    const Attended singles = attend_with_sample(true);
    const Tensor errors = allocate({kSampled, rungs}, DType::f32);
    const int64_t vectors = ceil_div(job_.width, kVector);
    tools_.kernels.run(
        LadderKernel{ranking(), job_.keys, job_.width, head_rows_of(mean_values_), data_of<int32_t>(sampled_blocks_),
                     head_rows_of(dense_.results), data_of<float>(dense_.log_totals), head_rows_of(singles.results),
                     data_of<float>(singles.log_totals), data_of<int32_t>(steps), rungs, data_of<float>(errors)},
        heads_ * kSampled, vectors, vectors * rungs);
    const Tensor squared_errors = download(errors);
    const Tensor measures = download(measures_);
    for (int64_t head = 0; head < heads_; ++head)
      kept[head] = narrow_size(errors_of(measures, head).least_kept_within(error, choice_, squared_errors[head]));
    return kept;
  }

  // Each head keeps so many of the competing blocks.
  SparseTally attend(std::span<const int32_t> kept) {
    const int query_blocks = job_.queries.blocks;
    const Tensor limits = tools_.transfers.upload_integers(kept);
    const Tensor lists = tools_.device.allocate(scores_.shape(), DType::i32);
    const Tensor lengths = allocate({query_blocks}, DType::i32);
    const Tensor exact_keys = allocate({query_blocks}, DType::f32);
    const Tensor log_totals = allocate({query_blocks}, DType::f32);
    tools_.kernels.run(ListKernel{ranking(), job_.keys, data_of<int32_t>(limits), static_cast<bool>(job_.gate),
                                  data_of<int32_t>(lists), data_of<int32_t>(lengths), data_of<float>(exact_keys),
                                  data_of<float>(log_totals)},
                       heads_ * query_blocks, kLanes, ListKernel::kStageFloats);
    const Tensor over_the_rest = tools_.products.aligned_rows({heads_, query_blocks, job_.width}, DType::f32);
    tools_.products.multiply({scores_, mean_values_.permute({0, 2, 1}), over_the_rest});

    BlockAttention job = job_;
    job.lists = data_of<int32_t>(lists);
    job.list_lengths = data_of<int32_t>(lengths);
    job.pooled = head_rows_of(over_the_rest);
    job.pooled_log_totals = data_of<float>(log_totals);
    tools_.attention.run(job, tiles_);
    return tally_of(exact_keys);
  }

 private:
  // Each sampled query has these.
  enum Measure : uint8_t { kWeight, kAboutZero, kAboutMean, kSquaredError, kMeasures };

  struct Attended {
    Tensor results;
    Tensor log_totals;
  };

  // The result has this shape for each head.
  Tensor allocate(Shape shape, DType dtype) const {
    shape.insert(shape.begin(), heads_);
    return tools_.device.allocate(std::move(shape), dtype);
  }

  Tensor download(const Tensor& x) const { return tools_.transfers.download(x, DType::f32); }

  Tensor pooled(const HeadRows& x, const RowOrder& order) const {
    return tools_.attention.pooled(x, heads_, job_.width, order, kBlockRows);
  }

  // `means` is [heads, key blocks, width], and the result is [heads, 1, width].
  Tensor mean_of_blocks(const Tensor& means) const {
    const int64_t blocks = means.size(1);
    const std::vector<float> shares(blocks, 1 / static_cast<float>(blocks));
    const Tensor weights = tools_.transfers.upload(Tensor::from(shares, {1, 1, blocks}), DType::f32);
    Tensor mean = tools_.products.aligned_rows({heads_, 1, job_.width}, DType::f32);
    tools_.products.multiply({weights.broadcast({heads_, 1, blocks}), means.permute({0, 2, 1}), mean});
    return mean;
  }

  void find_distances(const HeadRows& x, const RowOrder& order, const HeadRows& from, int group,
                      const Tensor& y) const {
    tools_.kernels.run(DistanceKernel{x, order, from, group, job_.width, data_of<float>(y)}, y.count(), 1);
  }

  Ranking ranking() const {
    return {job_.queries.blocks,     job_.keys.blocks,         narrow_size(choice_.fixed_blocks()),
            data_of<float>(scores_), data_of<int32_t>(ranks_), data_of<int32_t>(by_rank_)};
  }

  RowOrder sampled_order() const {
    return {kSampled, kSampled / kBlockRows, data_of<int32_t>(sampled_rows_), kSampled};
  }

  Attended attend_with_sample(bool keys_apart) const {
    BlockAttention job = job_;
    job.q = head_rows_of(sampled_queries_);
    job.queries = consecutive(kSampled);
    job.keys_apart = keys_apart;
    const int64_t rows = int64_t{job.parts()} * kSampled;
    Attended attended{allocate({rows, job.width}, keys_apart ? job.q.first.dtype : DType::f32),
                      allocate({rows}, DType::f32)};
    job.y = head_rows_of(attended.results);
    job.log_totals = data_of<float>(attended.log_totals);
    tools_.attention.run(job, tiles_);
    return attended;
  }

  static sparse::SampleErrors errors_of(const Tensor& measures, int64_t head) {
    return {measures[kWeight][head].floats(), measures[kAboutZero][head].floats(), measures[kAboutMean][head].floats()};
  }

  SparseTally tally_of(const Tensor& exact_keys) const {
    if (measures_) find_distances(job_.y, sampled_order(), head_rows_of(dense_.results), 1, measures_[kSquaredError]);
    const Tensor measures = measures_ ? download(measures_) : Tensor();
    const Tensor keys = download(exact_keys);
    SparseTally tally;
    for (int64_t head = 0; head < heads_; ++head) {
      double pairs = 0;
      const Tensor counts = keys[head];
      for (int64_t block = 0; const double count : counts.floats())
        pairs += count * static_cast<double>(choice_.queries()[block++].size());
      const double density = pairs / job_.queries.count / job_.keys.count;
      const double error =
          measures && density < 1 ? errors_of(measures, head).relative(measures[kSquaredError][head].floats()) : 0;
      tally += SparseTally::of_heads(1, density, error);
    }
    return tally;
  }

  const SparseTools& tools_;
  const sparse::Choice& choice_;
  BlockAttention job_;
  int64_t heads_;
  Tensor scores_ = allocate({job_.queries.blocks, job_.keys.blocks}, DType::f32);
  Tensor ranks_ = tools_.device.allocate(scores_.shape(), DType::i32);
  Tensor by_rank_ = tools_.device.allocate(scores_.shape(), DType::i32);
  Tensor mean_queries_;
  Tensor mean_values_;
  Tensor key_centre_;
  Attention::Tiles tiles_;
  // The rest is the sample's.
  Tensor sampled_rows_;
  Tensor sampled_blocks_;
  Tensor sampled_queries_;
  Attended dense_;
  Tensor measures_;  // f32 [measures, heads, sampled queries]
};

Tensor always_exact_of(const SparseTools& tools, const sparse::Choice& choice) {
  std::vector<int32_t> ends;
  for (int64_t block = 0; block < choice.queries().count(); ++block) {
    const Span exact = choice.always_exact(block);
    ends.insert(ends.end(), {narrow_size(exact.start), narrow_size(exact.stop())});
  }
  return tools.transfers.upload_integers(ends);
}

// A head has its tiles, four tables of pairs of blocks, its means, and to find a density the sample's result over each
// block of keys.
int64_t bytes_per_head(const sparse::Choice& choice, const Tensor& q, bool in_int8, bool finds_density) {
  const int64_t query_blocks = choice.queries().count();
  const int64_t key_blocks = choice.keys().count();
  const int64_t floats =
      4 * query_blocks * key_blocks + 2 * (query_blocks + key_blocks + kSampled) * q.size(2) + q.size(0);
  const int64_t singles = key_blocks * kSampled * (q.size(2) * size_of(q.dtype()) + size_of(DType::f32));
  return Attention::tile_bytes_per_head(key_blocks, in_int8) + floats * size_of(DType::f32) +
         (finds_density ? singles : 0);
}

}  // namespace

SparseTally sparse_attention(const SparseTools& tools, const Tensor& q, const Tensor& k, const Tensor& v,
                             const Softmax& softmax, const Sparsity& sparsity, const Tensor& y) {
  const Tensor& gate = softmax.site.value().coarse_gate;
  const sparse::Choice choice(softmax.site.value(), q.size(0), k.size(0), sparsity.regroups);
  DeviceBlocks queries(tools, choice.queries(), static_cast<bool>(gate));
  DeviceBlocks keys(tools, choice.keys(), static_cast<bool>(gate));
  if (sparsity.regroups) {
    const int64_t fixed_rows = choice.fixed_blocks() * kBlockRows;
    queries.regroup(regrouped(tools, q, k.slice(0, fixed_rows, k.size(0)), choice.fixed_blocks()));
    keys.regroup(regrouped(tools, k, q.slice(0, fixed_rows, q.size(0)), choice.fixed_blocks()));
  }
  const Tensor always_exact = always_exact_of(tools, choice);

  SparseTally tally;
  const int64_t head_bytes = bytes_per_head(choice, q, softmax.may_round, sparsity.error.has_value());
  for (const Span& heads : tools.attention.batches_of(q.size(1), head_bytes)) {
    const auto own = [&heads](const Tensor& x) { return head_rows_of(by_head(x, heads)); };
    const BlockAttention job{.q = own(q),
                             .k = own(k),
                             .v = own(v),
                             .y = own(y),
                             .heads = narrow_size(heads.count),
                             .width = narrow_size(q.size(2)),
                             .scale = softmax.scale,
                             .queries = queries.from_head(heads.start),
                             .keys = keys.from_head(heads.start),
                             .gate = own(gate)};
    std::optional<Batch> batch(std::in_place, tools, choice, job, always_exact, softmax.may_round);
    // A model that was trained with VSA does not aim at dense attention, so it has no error to measure.
    if (!gate) batch->draw_sample();
    const std::vector<int32_t> kept = sparsity.error
                                          ? batch->least_kept_within(*sparsity.error)
                                          : std::vector(heads.count, narrow_size(choice.kept_at(sparsity.density)));
    if (gate || std::ranges::min(kept) < choice.competing_blocks()) {
      tally += batch->attend(kept);
      continue;
    }
    batch.reset();  // Dense attention needs its memory.
    const auto some = [&heads](const Tensor& x) { return x.slice(1, heads.start, heads.stop()); };
    tools.attention.dense(some(q), some(k), some(v), softmax, some(y));
    tally += SparseTally::of_heads(heads.count);
  }
  return tally;
}

}  // namespace mutoscope::cuda
