#include "backends/cuda/attention.h"

#include <algorithm>

namespace mutoscope::cuda {
namespace {

bool is_int8(Path path) { return path == Path::int8_attention || path == Path::hopper_int8_attention; }
bool is_hoppers(Path path) { return path == Path::hopper_tiled_attention || path == Path::hopper_int8_attention; }

// The bias is [heads, queries, keys].
bool is_only_by_key(const Tensor& bias) {
  return (bias.size(0) == 1 || bias.stride(0) == 0) && (bias.size(1) == 1 || bias.stride(1) == 0);
}

}  // namespace

HeadRows head_rows_of(const Tensor& x) {
  if (!x) return {};
  const int64_t element = size_of(x.dtype());
  return {{x.data(), x.stride(2) * element, x.dtype()}, x.stride(0) * element, x.stride(1) * element};
}

Tensor by_head(const Tensor& x, Span heads) { return x ? x.slice(1, heads.start, heads.stop()).permute({1, 0, 2}) : x; }

RowOrder consecutive(int64_t rows) { return {narrow_size(rows), narrow_size(ceil_div(rows, kBlockRows))}; }

// The datacentre GPUs from Hopper on run Ampere's instructions at a fraction of their speed.
bool Attention::gains_from_int8(const Tensor& q, const Tensor& k) const {
  const std::optional<Path> path = tiled_path(q.dtype(), q.size(2), true);
  const bool is_native = path && (is_hoppers(*path) || device_.capability() < 90 || device_.capability() >= 120);
  return is_native && is_int8(*path) && q.size(0) >= 512 && k.size(0) >= 256 && q.size(2) > kTileWidth / 2;
}

// Which biases cuDNN takes varies with its version and the GPU, so it is given none.
void Attention::dense(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                      const Tensor& y) const {
  if (softmax.may_round && try_tiled(q, k, v, softmax, y)) return;
  if (!softmax.bias && try_cudnn(q, k, v, softmax.scale, y)) return;
  if (!try_tiled(q, k, v, softmax, y)) by_matmuls(q, k, v, softmax, y);
}

bool Attention::try_cudnn(const Tensor& q, const Tensor& k, const Tensor& v, float scale, const Tensor& y) const {
  constexpr int64_t kWidestHead = 256;
  if (!paths_.has(Path::cudnn_attention) || q.dtype() == DType::f32) return false;
  // One query or one key takes other kernels of cuDNN's, and gains nothing from them.
  if (q.size(2) > kWidestHead || !dnn_.can_take(y) || q.size(0) == 1 || k.size(0) == 1) return false;
  const auto operand = [this](const Tensor& x) { return dnn_.can_take(x) ? x : kernels_.contiguous(x, x.dtype()); };
  return dnn_.attention(operand(q), operand(k), operand(v), scale, y);
}

bool Attention::try_tiled(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                          const Tensor& y) const {
  if (!tiled_path(q.dtype(), q.size(2), softmax.may_round) || (softmax.bias && !is_only_by_key(softmax.bias)))
    return false;
  const RowOrder keys = consecutive(k.size(0));
  for (const Span& heads : batches_of(q.size(1), tile_bytes_per_head(keys.blocks, softmax.may_round))) {
    const auto own = [&heads](const Tensor& x) { return head_rows_of(by_head(x, heads)); };
    BlockAttention job{own(q),
                       own(k),
                       own(v),
                       own(y),
                       narrow_size(heads.count),
                       narrow_size(q.size(2)),
                       softmax.scale,
                       consecutive(q.size(0)),
                       keys,
                       softmax.bias ? data_of<float>(softmax.bias) : nullptr};
    const Tensor key_centre = softmax.may_round ? rough_mean(job, job.k) : Tensor();
    job.key_centre = head_rows_of(key_centre);
    run(job, tiles_for(job, softmax.may_round));
  }
  return true;
}

void Attention::by_matmuls(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                           const Tensor& y) const {
  // Whole heads at a time if they fit, or else some of one head's queries.
  const int64_t queries = q.size(0);
  const int64_t keys = k.size(0);
  const int64_t most_rows = std::max<int64_t>(limits_.slice_bytes / size_of(DType::f32) / keys, 1);
  const int64_t most_heads = std::max<int64_t>(most_rows / queries, 1);
  for (int64_t head = 0; head < q.size(1); head += most_heads) {
    const int64_t last_head = std::min(head + most_heads, q.size(1));
    const Span heads{head, last_head - head};
    for (int64_t first = 0; first < queries; first += most_rows) {
      const int64_t last = std::min(first + most_rows, queries);
      const Tensor scores = products_.aligned_rows({last_head - head, last - first, keys}, DType::f32);
      const Tensor weights = products_.aligned_rows(scores.shape(), q.dtype());
      const Tensor bias = softmax.bias ? softmax.bias.slice(0, head, last_head).slice(1, first, last) : Tensor();
      products_.multiply({by_head(q, heads).slice(1, first, last), by_head(k, heads), scores});
      kernels_.softmax(scores, {softmax.scale, bias}, weights);
      products_.multiply({weights, by_head(v, heads).permute({0, 2, 1}), by_head(y, heads).slice(1, first, last)});
    }
  }
}

void Attention::received(const Tensor& q, int64_t group, const Tensor& k, float scale, const Tensor& y) const {
  const int64_t queries = q.size(0) / group;
  const int64_t keys = k.size(0);
  const int64_t most = std::clamp<int64_t>(limits_.slice_bytes / size_of(DType::f32) / keys / (group + 1), 1, queries);
  // A matmul with a row of ones sums over the queries.
  const Tensor ones = products_.aligned_rows({1, 1, most}, DType::f32);
  kernels_.combine({}, {.activation = Activation::twice_sigmoid}, ones);
  for (int64_t head = 0; head < q.size(1); ++head) {
    const Tensor sums = products_.aligned_rows({1, 1, keys}, DType::f32);
    for (int64_t first = 0; first < queries; first += most) {
      const int64_t count = std::min(most, queries - first);
      const Tensor scores = products_.aligned_rows({1, count * group, keys}, DType::f32);
      const Tensor weights = products_.aligned_rows({1, count, keys}, DType::f32);
      products_.multiply(
          {by_head(q, {head, 1}).slice(1, first * group, (first + count) * group), by_head(k, {head, 1}), scores});
      kernels_.softmax(scores, {scale}, weights);
      products_.multiply({ones.slice(2, 0, count), weights.permute({0, 2, 1}), sums, first == 0 ? Tensor() : sums});
    }
    kernels_.copy(sums[0][0], y[head]);
  }
}

// bf16 stands in for int8 where that can't run.
std::optional<Path> Attention::tiled_path(DType dtype, int64_t width, bool in_int8) const {
  if (dtype != DType::bf16 || width > kTileWidth) return {};
  for (const Path path :
       {Path::hopper_int8_attention, Path::int8_attention, Path::hopper_tiled_attention, Path::tiled_attention}) {
    if (paths_.has(path) && (in_int8 || !is_int8(path)) && (device_.capability() == 90 || !is_hoppers(path)))
      return path;
  }
  return {};
}

Attention::Tiles Attention::tiles_for(const BlockAttention& job, bool in_int8) const {
  const std::optional<Path> path = tiled_path(job.q.first.dtype, job.width, in_int8);
  if (!path) return {};
  const int64_t blocks = int64_t{job.heads} * job.keys.blocks;
  Tiles tiles{.path = *path, .facts = device_.allocate({blocks, sizeof(TileFacts)}, DType::u8)};
  if (is_int8(*path)) tiles.value_centre = rough_mean(job, job.v);
  const auto write = [&](const HeadRows& x, const HeadRows& centre, bool of_values) {
    const TileLayout layout{is_int8(*path) ? 1 : 2, of_values};
    Tensor written = device_.allocate({blocks, layout.bytes()}, DType::u8);
    kernels_.run(TileKernel{x, job.width, job.keys, centre, layout, written.data(), data_of<TileFacts>(tiles.facts)},
                 blocks, TileKernel::kQuarters, TileKernel::kStageFloats);
    return written;
  };
  tiles.keys = write(job.k, job.key_centre, false);
  tiles.values = write(job.v, head_rows_of(tiles.value_centre), true);
  return tiles;
}

void Attention::run(const BlockAttention& job, const Tiles& tiles) const {
  if (!tiles.keys) {
    const int64_t rows = int64_t{job.heads} * job.parts() * job.queries.blocks * kBlockRows;
    const int threads = kBlockRows;
    return kernels_.run_alone(PlainAttentionKernel{job}, rows, threads, PlainAttentionKernel::stage_floats(job.width));
  }
  const TiledAttention tiled{job,
                             is_int8(tiles.path),
                             tiles.keys.data(),
                             tiles.values.data(),
                             data_of<TileFacts>(tiles.facts),
                             head_rows_of(tiles.value_centre)};
  check((is_hoppers(tiles.path) ? launch_on_hopper : launch_on_ampere)(tiled, device_.compute().get()),
        "launching a kernel");
}

Tensor Attention::pooled(const HeadRows& x, int64_t heads, int64_t width, const RowOrder& order, int length,
                         float factor) const {
  const int means = length == 1 ? order.count : order.blocks;
  Tensor y = products_.aligned_rows({heads, means, width}, DType::f32);
  kernels_.run(PoolKernel{x, head_rows_of(y), narrow_size(width), order, length, means, factor}, heads * means,
               ceil_div(width, kVector));
  return y;
}

// Weights that round to 0 count as the values' centre, so that must be closer than one block's mean would be.
Tensor Attention::rough_mean(const BlockAttention& job, HeadRows x) const {
  const int rows =
      job.keys.count < kBlockRows ? job.keys.count : std::min(job.keys.count / kBlockRows, kBlockRows) * kBlockRows;
  x.row_stride *= job.keys.count / rows;
  const Tensor means = pooled(x, job.heads, job.width, consecutive(rows), kBlockRows);
  return pooled(head_rows_of(means), job.heads, job.width, consecutive(means.size(1)), kBlockRows);
}

std::vector<Span> Attention::batches_of(int64_t heads, int64_t bytes_per_head) const {
  const int64_t count = ceil_div(heads, std::max<int64_t>(2 * limits_.slice_bytes / bytes_per_head, 1));
  std::vector<Span> batches(count);
  for (int64_t i = 0; i < count; ++i) batches[i] = {heads * i / count, heads * (i + 1) / count - heads * i / count};
  return batches;
}

// The last term covers a head's facts and centres.
int64_t Attention::tile_bytes_per_head(int64_t key_blocks, bool in_int8) {
  return 2 * key_blocks * TileLayout{in_int8 ? 1 : 2}.bytes() + key_blocks * int64_t{sizeof(TileFacts)} +
         int64_t{kBlockRows + 2} * kTileWidth * size_of(DType::f32);
}

}  // namespace mutoscope::cuda
