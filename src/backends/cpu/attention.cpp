#include "backends/cpu/attention.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace mutoscope::cpu {
namespace {

// Attention takes this many keys at once. It fixes the order of a sum, so it is never tuned.
constexpr int64_t kKeyTile = 256;
// Heads are taken in groups whose packed keys and values are about this large, so that they stay in the shared cache.
constexpr int64_t kGroupBytes = int64_t{8} << 20;

// The keys and values of a group of heads, as the right sides of attention's two matmuls.
class PackedHeads {
 public:
  PackedHeads(const Multiplier& multiplier, int64_t keys, int64_t dim)
      : multiplier_(multiplier), keys_(keys), tile_(std::min(kKeyTile, keys)) {
    const int64_t last = keys - (tiles() - 1) * tile_;
    key_bytes_ = std::max(multiplier.packed_bytes(dim, tile_), multiplier.packed_bytes(dim, last));
    tile_bytes_ = key_bytes_ + std::max(multiplier.packed_bytes(tile_, dim), multiplier.packed_bytes(last, dim));
  }

  int64_t tile_size() const { return tile_; }
  int64_t tiles() const { return ceil_div(keys_, tile_); }
  int64_t bytes_per_head() const { return tiles() * tile_bytes_; }
  simd::Range range(int64_t tile) const { return {tile * tile_, std::min((tile + 1) * tile_, keys_)}; }
  std::byte* keys(int64_t head, int64_t tile) const { return memory_.data() + (head * tiles() + tile) * tile_bytes_; }
  std::byte* values(int64_t head, int64_t tile) const { return keys(head, tile) + key_bytes_; }

  // k and v [keys, heads, dim]; v is optional.
  void pack(const Workers& workers, const Tensor& k, const Tensor& v) {
    memory_ = {};
    memory_ = workers.allocate({k.size(1) * bytes_per_head()}, DType::u8);
    workers.run(k.size(1) * tiles(), [&](int64_t task, int) {
      const int64_t head = task / tiles();
      const int64_t tile = task % tiles();
      const auto [begin, end] = range(tile);
      const auto tile_of = [&](const Tensor& x) { return x.select(1, head).slice(0, begin, end); };
      multiplier_.pack(tile_of(k).permute({1, 0}), keys(head, tile));
      if (v) multiplier_.pack(tile_of(v), values(head, tile));
    });
  }

 private:
  const Multiplier& multiplier_;
  int64_t keys_;
  int64_t tile_;
  int64_t key_bytes_;
  int64_t tile_bytes_;
  Tensor memory_;
};

// Every worker's tiles, [workers, queries, ...].
struct Scratch {
  Scratch(const Workers& workers, const Multiplier& multiplier, int64_t query_tile, int64_t key_tile, int64_t dim)
      : queries(workers.scratch(query_tile, dim, multiplier.operand_type())),
        scores(workers.scratch(query_tile, key_tile, DType::f32)),
        weights(multiplier.operand_type() == DType::f32
                    ? scores
                    : workers.scratch(query_tile, key_tile, multiplier.operand_type())),
        outputs(workers.scratch(query_tile, dim, DType::f32)),
        statistics(workers.scratch(2, query_tile, DType::f32)) {}

  Tensor queries;
  Tensor scores;
  Tensor weights;
  Tensor outputs;
  Tensor statistics;  // [workers, 2, queries]
};

// q and y [queries, dim]; the bias is [queries, keys].
void attend_tile(const Multiplier& multiplier, const PackedHeads& packed, int64_t head, const Tensor& q,
                 const Softmax& softmax, const Scratch& scratch, int worker, const Tensor& y) {
  const int64_t count = q.size(0);
  const auto mine = [&](const Tensor& tiles) { return tiles[worker].slice(0, 0, count); };
  const Tensor queries = mine(scratch.queries);
  const Tensor scores = mine(scratch.scores);
  const Tensor weights = mine(scratch.weights);
  const simd::RunningSoftmax state{scratch.statistics[worker][0], scratch.statistics[worker][1], mine(scratch.outputs)};
  multiplier.prepare(q, queries);
  std::ranges::fill(state.largest.floats(), -std::numeric_limits<float>::infinity());
  std::ranges::fill(state.total.floats(), 0.0F);
  std::memset(state.output.data(), 0, count * state.output.stride(0) * sizeof(float));

  for (int64_t tile = 0; tile < packed.tiles(); ++tile) {
    const auto [begin, end] = packed.range(tile);
    const Tensor tile_scores = scores.slice(1, 0, end - begin);
    const Tensor tile_weights = weights.slice(1, 0, end - begin);
    multiplier.multiply(queries, packed.keys(head, tile), tile_scores, false);
    simd::softmax_tile(tile_scores, {softmax.scale, softmax.bias ? softmax.bias.slice(1, begin, end) : Tensor()}, state,
                       tile_weights);
    multiplier.multiply(tile_weights, packed.values(head, tile), state.output, true);
  }
  simd::finish_softmax(state, y);
}

}  // namespace

void attention(const Workers& workers, const Multiplier& multiplier, const Tensor& q, const Tensor& k, const Tensor& v,
               const Softmax& softmax, const Tensor& y) {
  const int64_t queries = q.size(0);
  const int64_t heads = q.size(1);
  const int64_t query_tile = std::min(multiplier.row_tiles()[0], queries);
  const int64_t query_tiles = ceil_div(queries, query_tile);
  PackedHeads packed(multiplier, k.size(0), k.size(2));
  const Scratch scratch(workers, multiplier, query_tile, packed.tile_size(), q.size(2));
  // With many workers, having enough tasks matters more than the cache.
  const int64_t group = std::max(kGroupBytes / packed.bytes_per_head(), ceil_div(16L * workers.count(), query_tiles));

  for (int64_t first = 0; first < heads; first += group) {
    const int64_t last = std::min(first + group, heads);
    packed.pack(workers, k.slice(1, first, last), v.slice(1, first, last));
    workers.run((last - first) * query_tiles, [&](int64_t task, int worker) {
      const int64_t head = first + task / query_tiles;
      const int64_t begin = task % query_tiles * query_tile;
      const int64_t end = std::min(begin + query_tile, queries);
      const Tensor bias = softmax.bias ? softmax.bias[head].slice(0, begin, end) : Tensor();
      attend_tile(multiplier, packed, head - first, q.select(1, head).slice(0, begin, end), {softmax.scale, bias},
                  scratch, worker, y.select(1, head).slice(0, begin, end));
    });
  }
}

void attention_received(const Workers& workers, const Multiplier& multiplier, const Tensor& q, int64_t group,
                        const Tensor& k, float scale, const Tensor& y) {
  // These fix the order of the sums, so they don't depend on the workers.
  constexpr int64_t kRows = 48;
  constexpr int64_t kMostParts = 8;
  const int64_t rows = std::min(round_up(kRows, group), q.size(0));
  const int64_t parts = std::min(ceil_div(q.size(0), rows), kMostParts);
  const int64_t heads = q.size(1);
  PackedHeads packed(multiplier, k.size(0), k.size(2));
  packed.pack(workers, k, {});
  const Tensor all_queries = workers.scratch(rows, q.size(2), multiplier.operand_type());
  const Tensor all_scores = workers.scratch(rows, k.size(0), DType::f32);
  const Tensor sums = Tensor::zeros({parts, heads, k.size(0)});
  workers.run(heads * parts, [&](int64_t task, int worker) {
    const int64_t head = task / parts;
    for (int64_t first = task % parts * rows; first < q.size(0); first += parts * rows) {
      const int64_t count = std::min(rows, q.size(0) - first);
      const Tensor queries = all_queries[worker].slice(0, 0, count);
      const Tensor scores = all_scores[worker].slice(0, 0, count);
      simd::copy(q.select(1, head).slice(0, first, first + count), queries, {0, count});
      for (int64_t tile = 0; tile < packed.tiles(); ++tile) {
        const auto [begin, end] = packed.range(tile);
        multiplier.multiply(queries, packed.keys(head, tile), scores.slice(1, begin, end), false);
      }
      simd::add_softmaxes(scores, group, scale, sums[task % parts][head]);
    }
  });
  simd::copy(sums[0], y, {0, heads});
  for (int64_t part = 1; part < parts; ++part) simd::pair_up(y, simd::Pairing::add, sums[part], y, {0, heads});
}

}  // namespace mutoscope::cpu
