// Scores are computed as K Qᵀ and results as Vᵀ Pᵀ. A block of queries then stays in the first cache, any blocks of
// keys can pass by it, and the softmax never crosses a vector's lanes.
#include "backends/cpu/key_blocks.h"

#include <cmath>
#include <cstring>
#include <numbers>

#include "backends/cpu/amx.h"
#include "backends/cpu/simd/block_softmax.h"
#include "backends/cpu/simd/rounding.h"
#include "backends/cpu/simd/words.h"

namespace mutoscope::cpu {
namespace {

using sparse::Attended;
using sparse::Indexes;
using sparse::kBlock;

constexpr int64_t kWordBytes = 4;
constexpr int64_t kMostBlocksPerTurn = 4;
constexpr float kMasked = -std::numeric_limits<float>::infinity();

template <typename T>
T* data_as(const Tensor& x) {
  return reinterpret_cast<T*>(x.data());
}

struct Turn {
  size_t query_block;
  Indexes key_blocks;
};

// The blocks of queries take turns, so that the keys that they share are read from memory once.
std::vector<Turn> turns_of(std::span<const Attended> work, size_t blocks_per_turn) {
  size_t most_blocks = 0;
  for (const Attended& attended : work) most_blocks = std::max(most_blocks, attended.key_blocks.size());
  std::vector<Turn> turns;
  for (size_t first = 0; first < most_blocks; first += blocks_per_turn) {
    for (size_t i = 0; i < work.size(); ++i) {
      const Indexes all = work[i].key_blocks;
      if (first < all.size()) turns.push_back({i, all.subspan(first, std::min(blocks_per_turn, all.size() - first))});
    }
  }
  return turns;
}

// PackedBlocks is what the types share. A subclass rounds the operands, and turns a few blocks' scores into results.
class PackedBlocks : public sparse::KeyBlocks {
 public:
  PackedBlocks(Workers workers, const BlockArithmetic& arithmetic, float scale, Tensor k, Tensor v,
               const sparse::Blocks& blocks)
      : workers_(std::move(workers)),
        type_(arithmetic.type),
        uses_amx_(arithmetic.uses_amx),
        scale_(scale),
        k_(std::move(k)),
        v_(std::move(v)),
        blocks_(blocks),
        dim_(round_up(k_.size(1), std::max(WordProduct::kRowUnit, WordProduct::kWordUnit * per_word()))),
        packed_(workers_.allocate({blocks.count(), 2, kBlock * dim_}, type_)) {}

  void attend(const Tensor& q, std::span<Attended> work) const final {
    const Tensor queries = workers_.allocate({std::ssize(work), dim_ * kBlock}, type_);
    const Tensor outputs = workers_.allocate({std::ssize(work), dim_ * kBlock}, DType::f32);
    const Tensor scores = workers_.allocate({std::max(kMostBlocksPerTurn * kBlock, dim_), kBlock}, DType::f32);
    const Tensor weights = workers_.allocate({kMostBlocksPerTurn * kBlock, kBlock}, type_);
    std::memset(outputs.data(), 0, outputs.bytes());
    std::vector<QueryBlock> states(work.size());
    for (int64_t i = 0; i < std::ssize(work); ++i) {
      // A sample has the same queries attend to one block after another.
      const bool repeats = i > 0 && std::ranges::equal(work[i].queries, work[i - 1].queries);
      states[i] = repeats ? states[i - 1] : start(q, work[i].queries, queries.row(i));
      states[i].softmax.output = data_as<float>(outputs[i]);
    }

    std::optional<amx::Tiles> tiles;
    if (uses_amx_) tiles.emplace();
    const std::vector<Turn> turns = turns_of(work, blocks_per_turn());
    for (size_t i = 0; i < turns.size(); ++i) {
      const Indexes next = turns[std::min(i + 1, turns.size() - 1)].key_blocks;
      take_turn(states[turns[i].query_block], turns[i].key_blocks, next, data_as<float>(scores),
                data_as<uint32_t>(weights));
    }
    for (size_t i = 0; i < work.size(); ++i) finish(states[i], work[i]);
  }

 protected:
  struct QueryBlock {
    const uint32_t* words;  // [words of a query, 64]
    simd::BlockSoftmax softmax;
    simd::PerRow shifts;  // Each query's true scores are this much above those that are computed.
  };

  int64_t per_word() const { return kWordBytes / size_of(type_); }
  std::byte* keys_of(int64_t block) const { return packed_.data() + block * packed_.stride(0) * size_of(type_); }
  std::byte* values_of(int64_t block) const { return keys_of(block) + kBlock * dim_ * size_of(type_); }
  void multiply(const WordProduct& product) const {
    uses_amx_ ? amx::multiply_words(product) : simd::multiply_words(product);
  }

  // The result is [64, padded dim], with zeros around the rows.
  Tensor padded_rows(const Tensor& x, Indexes rows, DType type) const {
    Tensor padded = workers_.allocate({kBlock, dim_}, type);
    if (std::ssize(rows) < kBlock || x.size(1) < dim_) std::memset(padded.data(), 0, padded.bytes());
    gather_rows(x, rows, padded);
    return padded;
  }

  // Both are [64, padded dim] in the arithmetic's type.
  void store(int64_t block, const Tensor& keys, const Tensor& values) const {
    std::memcpy(keys_of(block), keys.data(), keys.bytes());
    simd::transpose(values.data(), kBlock, dim_, size_of(type_), values_of(block));
  }

  Workers workers_;
  DType type_;
  bool uses_amx_;
  float scale_;
  Tensor k_;
  Tensor v_;
  const sparse::Blocks& blocks_;
  int64_t dim_;  // It is padded with zeros.

 private:
  // Queries take this many blocks of keys at once. It fixes the order of a sum, so it is never tuned.
  virtual size_t blocks_per_turn() const = 0;
  // The result is the queries in the arithmetic's type, as [64, padded dim].
  virtual Tensor rounded_queries(const Tensor& q, Indexes rows, QueryBlock& state) const = 0;
  // `scores` holds the products with these blocks of keys, and `product` multiplies the weights by their values.
  virtual void add_values(Indexes blocks, float* scores, uint32_t* weights, WordProduct product,
                          simd::BlockSoftmax& softmax) const = 0;
  virtual void restore_values(const Tensor& /*outputs*/) const {}

  QueryBlock start(const Tensor& q, Indexes rows, std::byte* words) const {
    QueryBlock state{.words = reinterpret_cast<uint32_t*>(words), .softmax = {.dim = dim_}};
    state.softmax.scales.fill(scale_ * std::numbers::log2e_v<float>);
    state.softmax.reference.fill(kMasked);
    simd::transpose(rounded_queries(q, rows, state).data(), kBlock, dim_ / per_word(), kWordBytes, words);
    return state;
  }

  void take_turn(QueryBlock& state, Indexes blocks, Indexes next_blocks, float* scores, uint32_t* weights) const {
    const auto words = [](const std::byte* bytes) { return reinterpret_cast<const uint32_t*>(bytes); };
    std::array<WordProduct::Left, kMostBlocksPerTurn> values{};
    for (size_t i = 0; i < blocks.size(); ++i) {
      const int32_t next = next_blocks[std::min(i, next_blocks.size() - 1)];
      const WordProduct::Left keys{words(keys_of(blocks[i])), words(keys_of(next))};
      multiply({type_, {&keys, 1}, kBlock, dim_ / per_word(), state.words, scores + i * kBlock * kBlock});
      values[i] = {words(values_of(blocks[i])), words(values_of(next))};
    }
    add_values(blocks, scores, weights, {type_, {values.data(), blocks.size()}, dim_, kBlock / per_word(), weights},
               state.softmax);
  }

  void finish(QueryBlock& state, Attended& attended) const {
    simd::BlockSoftmax& softmax = state.softmax;
    simd::finish_block(softmax, type_ == DType::i8);
    const Tensor outputs = workers_.allocate({kBlock, dim_}, DType::f32);
    simd::transpose(softmax.output, dim_, kBlock, kWordBytes, outputs.data());
    attended.outputs = block_of(outputs, {0, std::ssize(attended.queries)}, {0, v_.size(1)});
    restore_values(attended.outputs);
    attended.log_totals.resize(attended.queries.size());
    for (size_t i = 0; i < attended.queries.size(); ++i) {
      attended.log_totals[i] =
          softmax.reference[i] * std::numbers::ln2_v<float> + std::log(softmax.total[i]) + state.shifts[i];
    }
  }

  Tensor packed_;  // Each block has its keys [64, dim], and then its values [dim, 64].
};

class FloatBlocks final : public PackedBlocks {
 public:
  using PackedBlocks::PackedBlocks;

  void load(int64_t block) override {
    store(block, padded_rows(k_, blocks_[block], type_), padded_rows(v_, blocks_[block], type_));
  }

 private:
  size_t blocks_per_turn() const override { return 2; }

  Tensor rounded_queries(const Tensor& q, Indexes rows, QueryBlock& /*state*/) const override {
    return padded_rows(q, rows, type_);
  }

  void add_values(Indexes blocks, float* scores, uint32_t* weights, WordProduct product,
                  simd::BlockSoftmax& softmax) const override {
    for (float* block_scores = scores; const int32_t block : blocks) {
      std::fill(block_scores + blocks_[block].size() * kBlock, block_scores + kBlock * kBlock, kMasked);
      block_scores += kBlock * kBlock;
    }
    simd::weigh_floats(scores, std::ssize(blocks) * kBlock, softmax, type_, weights);
    product.c = softmax.output;
    product.accumulate = true;
    multiply(product);
  }
};

// The means of the keys and the values would use up most of 8 bits, so they are taken off. The keys' leaves the softmax
// as it is, and the values' passes through it whole, however the small weights round.
class IntegerBlocks final : public PackedBlocks {
 public:
  using PackedBlocks::PackedBlocks;

  void load(int64_t block) override {
    // With a lower scale, the least weight of a value would count in the total.
    constexpr float kLeastValueScale = 0x1p-40F;
    const Indexes rows = blocks_[block];
    const Rounded keys = rounded(k_, rows, mean_key_);
    const Rounded values = rounded(v_, rows, mean_value_);
    simd::KeyScales& scales = scales_[block];
    scales.log_value_scales.fill(kMasked);
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      scales.factors[i] = keys.scales[i];
      scales.offsets[i] = -keys.scales[i] * static_cast<float>(keys.offsets[i]);
      const float value_scale = std::max(values.scales[i], kLeastValueScale);
      if (values.scales[i] < kLeastValueScale) std::memset(values.integers.row(i), 0, dim_);
      scales.log_value_scales[i] = std::log2(value_scale);
      scales.inverse_value_scales[i] = 1 / value_scale;
    }
    store(block, keys.integers, values.integers);
  }

 private:
  struct Rounded {
    Tensor integers;  // i8 [64, padded dim]
    simd::PerRow scales;
    std::array<int32_t, kBlock> offsets;
  };

  // Some evenly spaced rows give it well enough.
  std::vector<float> mean_of(const Tensor& x) const {
    std::array<int32_t, kBlock> rows{};
    for (int64_t i = 0; i < kBlock; ++i) rows[i] = static_cast<int32_t>(i * x.size(0) / kBlock);
    std::vector<float> mean(dim_);
    sparse::take_mean(padded_rows(x, rows, DType::f32), mean);
    return mean;
  }

  Rounded rounded(const Tensor& x, Indexes rows, std::span<const float> mean) const {
    const Tensor centred = padded_rows(x, rows, DType::f32);
    for (int64_t i = 0; i < std::ssize(rows); ++i) sparse::add_scaled(sparse::row_of(centred, i), -1, mean);
    Rounded result{workers_.allocate({kBlock, dim_}, DType::i8)};
    simd::round_weights(centred, result.integers, {result.scales.data(), result.offsets.data()});
    return result;
  }

  // A turn's weights share a scale, so fewer bits need a shorter turn.
  size_t blocks_per_turn() const override { return largest_weight_ == UINT8_MAX ? kMostBlocksPerTurn : 2; }

  Tensor rounded_queries(const Tensor& q, Indexes rows, QueryBlock& state) const override {
    const Tensor queries = padded_rows(q, rows, DType::f32);
    const Tensor with_scales = workers_.allocate({kBlock, dim_ + kWordBytes}, DType::u8);
    Tensor bytes = workers_.allocate({kBlock, dim_}, DType::u8);
    simd::round_activations(queries, with_scales);
    for (int64_t i = 0; i < kBlock; ++i) {
      float scale = 0;
      std::memcpy(bytes.row(i), with_scales.row(i), dim_);
      std::memcpy(&scale, with_scales.row(i) + dim_, sizeof scale);
      state.softmax.scales[i] *= scale;
      state.shifts[i] = scale_ * sparse::dot(mean_key_, sparse::row_of(queries, i));
    }
    return bytes;
  }

  void add_values(Indexes blocks, float* scores, uint32_t* weights, WordProduct product,
                  simd::BlockSoftmax& softmax) const override {
    std::array<const simd::KeyScales*, kMostBlocksPerTurn> scales{};
    for (size_t i = 0; i < blocks.size(); ++i) scales[i] = &scales_[blocks[i]];
    const simd::PerRow units =
        simd::weigh_integers(scores, {scales.data(), blocks.size()}, largest_weight_, softmax, weights);
    product.c = scores;
    multiply(product);
    simd::add_integer_sums(scores, units, softmax);
  }

  void restore_values(const Tensor& outputs) const override {
    for (int64_t i = 0; i < outputs.size(0); ++i)
      sparse::add_scaled(sparse::row_of(outputs, i), 1, std::span(mean_value_).first(outputs.size(1)));
  }

  std::vector<float> mean_key_ = mean_of(k_);
  std::vector<float> mean_value_ = mean_of(v_);
  std::vector<simd::KeyScales> scales_ = std::vector<simd::KeyScales>(blocks_.count());
  int largest_weight_ = uses_amx_ ? UINT8_MAX : simd::largest_unsigned_byte();
};

}  // namespace

// The rows lie far apart, where the processor's own prefetcher doesn't follow.
void gather_rows(const Tensor& x, Indexes rows, const Tensor& to) {
  constexpr size_t kAhead = 8;
  const int64_t bytes = x.size(1) * size_of(x.dtype());
  const auto source_of = [&](size_t i) { return x.data() + rows[i] * x.stride(0) * size_of(x.dtype()); };
  std::byte* target = to.data();
  for (size_t i = 0, fetched = 0; i < rows.size(); ++i, target += to.stride(0) * size_of(to.dtype())) {
    for (; fetched < std::min(i + kAhead, rows.size()); ++fetched) {
      for (int64_t line = 0; line < bytes; line += 64) __builtin_prefetch(source_of(fetched) + line);
    }
    simd::convert(source_of(i), x.dtype(), target, to.dtype(), x.size(1));
  }
}

std::unique_ptr<sparse::KeyBlocks> hold_key_blocks(const Workers& workers, const BlockArithmetic& arithmetic,
                                                   float scale, const Tensor& k, const Tensor& v,
                                                   const sparse::Blocks& blocks) {
  if (arithmetic.type == DType::i8) return std::make_unique<IntegerBlocks>(workers, arithmetic, scale, k, v, blocks);
  return std::make_unique<FloatBlocks>(workers, arithmetic, scale, k, v, blocks);
}

}  // namespace mutoscope::cpu
