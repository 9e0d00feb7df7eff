#include "backends/cuda/probes.h"

#include <cmath>

#include "core/noise.h"

namespace mutoscope::cuda {
namespace {

// Each is some units in the last place of what the path rounds: f32 sums, Hopper's shorter sums in fp8, a result in
// bf16 on either side, and attention in int8.
constexpr float kInF32 = 1e-4F;
constexpr float kInFp8 = 2e-3F;
constexpr float kInBf16 = 2e-2F;
constexpr float kInInt8 = 6e-2F;
constexpr int64_t kHeadWidth = 128;

// Drawing all of a real tensor's values would take seconds, so they repeat with a prime period.
class Inputs {
 public:
  explicit Inputs(Ops& ops) : ops_(ops) {}

  Tensor operator()(const Shape& shape, DType dtype = DType::bf16, float scale = 1) {
    constexpr int64_t kPeriod = 10007;
    const Tensor period = noise_.normal({kPeriod});
    for (float& value : period.floats()) value *= scale;
    const int64_t count = element_count(shape);
    const Tensor all = ops_.contiguous(ops_.upload(period).broadcast({ceil_div(count, kPeriod), kPeriod}), dtype);
    return all.flatten(0).slice(0, 0, count).reshape(shape);
  }

 private:
  Ops& ops_;
  Noise noise_{1};
};

Probe fused(Tensor (*operation)(Ops&, Inputs&, const Tensor& x)) {
  return {[operation](Ops& ops, ProbeSize size) {
            Inputs random(ops);
            return ops.download(operation(ops, random, random({1, size.tokens, size.width})));
          },
          0};
}

Tensor table_for(Inputs& random, const Tensor& x) { return random({1, 1, x.size(2)}, DType::f32); }
Tensor in_heads(const Tensor& x) { return x.unflatten(2, {x.size(2) / kHeadWidth, kHeadWidth}); }

template <DType kStream>
Tensor modulated_norm(Ops& ops, Inputs& random, const Tensor& x) {
  const Tensor table = table_for(random, x)[0][0];
  return ops.norm_modulate(ops.contiguous(x[0], kStream), {Norm::Kind::layer, 1e-6F, table}, table, table, DType::bf16);
}

Tensor scaled_and_shifted(Ops& ops, Inputs& random, const Tensor& x) {
  const Tensor table = table_for(random, x);
  return ops.scale_shift(x, table, table, false);
}

Tensor normed_and_rotated(Ops& ops, Inputs& random, const Tensor& x) {
  const Tensor gain = table_for(random, x)[0][0];
  const Tensor rope = random({1, x.size(1), 1, kHeadWidth / 2, 2}, DType::f32);
  ops.rms_rope(in_heads(x), {gain, rope, 1e-6F, true, true});
  ops.rms_rope(in_heads(x), {gain.slice(0, 0, kHeadWidth), rope, 1e-6F});
  return x;
}

Tensor rotated_by_halves(Ops& ops, Inputs& random, const Tensor& x) {
  const Tensor table = random({2, x.size(1), x.size(2) / 2}, DType::f32);
  ops.split_rope(in_heads(x), {.tables = {{table[0], table[1], 0}}, .grid = {x.size(1)}});
  return x;
}

struct Layer {
  DType weights;
  DType result;
  bool has_bias = false;
  Activation activation = Activation::none;
  bool has_residual = false;
  bool has_gate = false;
};

Probe linear(const Layer& layer, float tolerance) {
  return {[layer](Ops& ops, ProbeSize size) {
            Inputs random(ops);
            const bool in_8_bits = !is_compute_type(layer.weights);
            const DType type = in_8_bits ? DType::bf16 : layer.weights;
            const Tensor x = random({size.tokens, size.width}, type);
            const Tensor values = random({size.width, size.width}, type, 1 / std::sqrt(static_cast<float>(size.width)));
            const auto matrix = in_8_bits ? ops.backend().pack_eight_bit(values, layer.weights, type)
                                          : ops.backend().adopt_matrix(values);
            const Tensor y = random(x.shape(), layer.result);
            const Tensor row = random({size.width}, DType::f32);
            ops.linear(x, *matrix,
                       {layer.has_bias ? row : Tensor(), layer.activation, layer.has_gate ? row : Tensor(),
                        layer.has_residual ? y : Tensor()},
                       y);
            return ops.download(y);
          },
          tolerance};
}

// This is a layer of a VAE, on a square frame.
Probe convolution(DType type, float tolerance) {
  return {[type](Ops& ops, ProbeSize size) {
            Inputs random(ops);
            const int64_t side = size.tokens / 12;
            const int64_t channels = std::min<int64_t>(size.width / 16, 96);
            const auto filter = ops.backend().pack_filter(Noise(2).normal({channels, channels, 2, 3, 3}), type);
            const std::array frames{random({side, side, channels}, type), random({side, side, channels}, type)};
            return ops.download(ops.convolve(frames, *filter, {.padding = 1}));
          },
          tolerance};
}

enum class Keys : uint8_t { all, biased, sparse };

// The back end is called directly, since Ops would leave a small attention dense and unrounded.
Probe attention(Keys keys, bool in_int8) {
  return {[keys, in_int8](Ops& ops, ProbeSize size) {
            Inputs random(ops);
            const int64_t heads = std::min<int64_t>(size.width / kHeadWidth, 8);
            const Tensor qkv = random({size.tokens, 3, heads, kHeadWidth}).permute({1, 0, 2, 3});
            const Tensor y = ops.empty(qkv[0].shape(), DType::bf16);
            Softmax softmax{.scale = 0.125F, .may_round = in_int8, .site = AttentionSite{{size.tokens, 1, 1}}};
            if (keys == Keys::biased)
              softmax.bias = random({size.tokens}, DType::f32).broadcast({heads, size.tokens, size.tokens});
            if (keys == Keys::sparse) {
              ops.backend().sparse_attention(qkv[0], qkv[1], qkv[2], softmax, {.density = 0.3}, y);
            } else {
              ops.backend().attention(qkv[0], qkv[1], qkv[2], softmax, y);
            }
            return ops.download(y);
          },
          in_int8 ? kInInt8 : kInBf16};
}

}  // namespace

std::vector<PathProbes> probes_for(int capability) {
  using enum DType;
  constexpr Activation kGelu = Activation::gelu_tanh;
  const std::vector in_bf16{attention(Keys::biased, false), attention(Keys::sparse, false)};
  const std::vector in_int8{attention(Keys::all, true), attention(Keys::sparse, true)};
  // The rounding of tokens is specialised too, and 8-bit sums are exact in any path.
  std::vector<PathProbes> all{
      {Path::specialised_kernels,
       "the fused kernels' form for bf16",
       {fused(modulated_norm<f32>), fused(modulated_norm<bf16>), fused(scaled_and_shifted), fused(normed_and_rotated),
        fused(rotated_by_halves), linear({i8, f32}, kInF32)}},
      {Path::f32_matmul,
       "cuBLASLt's matmul in f32",
       {linear({.weights = f32, .result = f32, .has_residual = true}, kInF32)}},
      {Path::matmul,
       "cuBLASLt's matmul in bf16",
       {linear({bf16, bf16}, kInBf16), linear({.weights = bf16, .result = f32, .has_residual = true}, kInF32)}},
      {Path::int8_matmul, "cuBLASLt's matmul in int8", {linear({i8, f32}, kInF32)}},
      {Path::fp8_matmul, "cuBLASLt's matmul in fp8", {linear({f8_e4m3, f32}, kInFp8)}},
      {Path::epilogue,
       "cuBLASLt's epilogue in bf16",
       {linear({bf16, bf16, true}, kInBf16), linear({bf16, bf16, true, kGelu}, kInBf16)}},
      {Path::f32_epilogue,
       "cuBLASLt's epilogue in f32",
       {linear({.weights = bf16, .result = f32, .has_bias = true, .has_residual = true}, kInF32),
        linear({f32, f32, true}, kInF32)}},
      {Path::fp8_epilogue,
       "cuBLASLt's epilogue for fp8",
       {linear({f8_e4m3, bf16, true}, kInBf16), linear({f8_e4m3, bf16, true, kGelu}, kInBf16),
        linear({f8_e4m3, f32, true, Activation::none, true, true}, kInBf16)}},
      {Path::convolution, "cuDNN's convolution", {convolution(bf16, kInBf16), convolution(f32, kInF32)}},
      {Path::cudnn_attention, "cuDNN's attention", {attention(Keys::all, false)}},
      {Path::tiled_attention, "our attention in bf16", in_bf16},
      {Path::int8_attention, "our attention in int8", in_int8},
      {Path::hopper_tiled_attention, "our attention in bf16 for Hopper", in_bf16},
      {Path::hopper_int8_attention, "our attention in int8 for Hopper", in_int8}};
  std::erase_if(all, [capability](const PathProbes& one) {
    if (one.path == Path::fp8_matmul) return capability < 89;
    return capability != 90 && (one.path == Path::fp8_epilogue || one.path >= Path::hopper_tiled_attention);
  });
  return all;
}

}  // namespace mutoscope::cuda
