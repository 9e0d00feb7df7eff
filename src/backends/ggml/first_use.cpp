#include "backends/ggml/first_use.h"

#include <algorithm>
#include <limits>

#include "backends/conformance.h"
#include "backends/conformance/checks.h"
#include "backends/reference/reference.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "platform/machine.h"
#include "platform/module.h"

namespace mutoscope::ggml {
namespace {

using conformance::Trial;

constexpr std::string_view kRight = "right";
// A wrong shader is far off. These allow for f32 sums, and for a result in bf16 on either side.
constexpr float kInF32 = 1e-4F;
constexpr float kInBf16 = 2e-2F;
// These sizes take the largest tiles, as a video does, and end in part of one.
constexpr int64_t kTokens = 131;
constexpr int64_t kWidth = 256;
constexpr int64_t kMostFlashKeys = 131072;
constexpr int64_t kFewestQueries = 32;
constexpr int64_t kDistinct = 16;  // tokens in a crowd

std::string fault_of(Ops& ops, DType type, const std::function<Tensor(Trial&)>& probe) {
  Ops reference(create_reference_backend(), type);
  const auto result_on = [&](Ops& target) {
    Trial trial{target, type};
    return target.download(probe(trial));
  };
  return difference(result_on(ops), result_on(reference), type == DType::f32 ? kInF32 : kInBf16);
}

Tensor product_with(Trial& t, const Packed& matrix) {
  Tensor y = t.f32({kTokens, matrix.shape[0]});
  t.ops.linear(t.ops.upload(t.host({kTokens, kWidth}, 1e5F), t.type), matrix, {.bias = t.f32({y.size(1)})}, y);
  return y;
}

Tensor normed_product(Trial& t) {
  const Tensor y = product_with(t, *t.ops.backend().pack_matrix(t.host({136, kWidth}), t.type));
  return t.ops.normalize(y, {Norm::Kind::layer, 1e-6F}, t.type, Activation::gelu_tanh);
}

// These keys are two chunks.
Tensor attended(Trial& t) {
  const Tensor kv = t.random({2, FastPaths().flash_keys + kTokens, 1, 128});
  return t.ops.attention(t.random({kTokens, 1, 128}), kv[0], kv[1], {0.2F});
}

// The result is [2 * count, 1, 128]. Its halves lie around 1 and -1, and each repeats some tokens.
Tensor two_crowds(Trial& t, int64_t count, float spread) {
  const Tensor x = t.host({2, 1, kDistinct, 128}, spread);
  for (int64_t i = 0; i < x.count(); ++i) x.floats()[i] += i < x.count() / 2 ? 1 : -1;
  return t.ops.contiguous(t.ops.upload(x).broadcast({2, count / kDistinct, kDistinct, 128}), t.type)
      .reshape({2 * count, 1, 128});
}

// A query attends almost evenly to one crowd, whose values are alike, as a plain sky's are. That is the worst for a sum
// in f16. The result is that of the first queries, and is the same for any count of keys.
Tensor attended_to_a_crowd(Ops& ops, int64_t queries, int64_t keys) {
  Trial t{ops, DType::bf16};
  const Tensor k = two_crowds(t, keys / 2, 0.7F);
  const Tensor v = two_crowds(t, keys / 2, 0.3F);
  const Tensor y = ops.attention(two_crowds(t, queries / 2, 1), k, v, {0.03F});
  return ops.download(y.slice(0, 0, kFewestQueries / 2));
}

// ggml chooses its kernel by the count of queries, and may share the keys among the GPU's cores. So the count grows to
// that of a real call, which a slow device with such a fault never gets to.
std::string fault_in_long_sums(Ops& ops, int64_t keys, const Limits& limits) {
  constexpr float kOneUnitOfBf16 = 8e-3F;
  Ops reference(create_reference_backend(), DType::bf16);
  const Tensor wanted = attended_to_a_crowd(reference, kFewestQueries, 2 * kDistinct);
  const int64_t most = std::clamp<int64_t>(limits.batch_flops / (keys * 4 * 128), kFewestQueries, 65536);
  for (int64_t queries = kFewestQueries; queries <= most; queries *= 2) {
    std::string fault = difference(attended_to_a_crowd(ops, queries, keys), wanted, kOneUnitOfBf16);
    if (!fault.empty()) return fault;
  }
  return "";
}

// The bytes take every value, so the smallest numbers and NaN are among them.
Tensor decoded_bytes(Trial& t) {
  const Tensor bytes = Tensor::empty({1, 256}, DType::u8);
  for (int i = 0; i < 256; ++i) bytes.data()[i] = static_cast<std::byte>(i);
  Tensor y = t.f32(bytes.shape());
  t.ops.dequantize({.codes = t.ops.upload(bytes, DType::u8), .dtype = DType::f8_e4m3}, y);
  return t.ops.activate(y, Activation::tanh);
}

Tensor own_nan(Trial& t) {
  const Tensor infinity = t.ops.constant({4}, std::numeric_limits<float>::infinity());
  Tensor y = t.ops.empty({4}, DType::bf16);
  t.ops.multiply(infinity, t.ops.constant({4}, 0), y);
  return y;
}

std::string fault_in_plain_paths(Ops& ops) {
  for (const auto probe : {normed_product, attended}) {
    if (std::string fault = fault_of(ops, DType::f32, probe); !fault.empty()) return fault;
  }
  return fault_of(ops, DType::bf16, normed_product);
}

// Cubes take the kernel that has a mask.
Tensor attended_in_cubes(Trial& t) {
  const Tensor x = t.random({4, 1152, 1, 128});
  Tensor y = t.random(x[0].shape());
  const AttentionSite site{.grid = {4, 12, 24}, .layer = 0, .coarse_gate = x[3]};
  t.ops.backend().sparse_attention(x[0], x[1], x[2], {.scale = 0.1F, .site = site}, {.density = 0.01}, y);
  return y;
}

std::string fault_in_flash(Ops& ops) {
  const std::string fault = fault_of(ops, DType::bf16, attended);
  return fault.empty() ? fault_of(ops, DType::bf16, attended_in_cubes) : fault;
}

// A verdict holds for as long as none of this changes. ggml doesn't tell a driver's version, so the libraries of Mesa,
// AMD and NVIDIA stand for it. ggml's variables choose among its shaders.
std::string circumstances_of(const Backend& backend) {
  const std::string libraries = builds_of_libraries({"ggml", "vulkan", "amdvlk", "nvidia"});
  return concat(backend.device(), " | ", digest(libraries + environment_variables_starting("GGML_")));
}

}  // namespace

FirstUse::FirstUse(Backend& owner, const std::string& cache_folder, const Limits& limits, Examinee examinee)
    : owner_(owner),
      verdicts_(cache_folder, "gpu-checks.json"),
      examinee_(std::move(examinee)),
      circumstances_(circumstances_of(owner)) {
  if (const std::string fault = fault_in("plain kernels", {}, fault_in_plain_paths); !fault.empty())
    throw InputError(concat("ggml's kernels give wrong results on the ", owner.device(), " (", fault, ")"));
  right_.rounding =
      fault_in("rounding", {.rounding = true}, [](Ops& ops) { return fault_of(ops, DType::bf16, own_nan); }).empty();
  const auto decodes = [](Ops& ops) { return fault_of(ops, DType::f32, decoded_bytes); };
  right_.byte_decoding = passes("decoding fp8", {.byte_decoding = true}, decodes);
  right_.flash_attention = passes("ggml's flash attention", {.flash_attention = true}, fault_in_flash);
  for (FastPaths longer = right_; right_.flash_attention && right_.flash_keys < kMostFlashKeys; right_ = longer) {
    longer.flash_keys *= 2;
    const auto probe = [&](Ops& ops) { return fault_in_long_sums(ops, longer.flash_keys, limits); };
    if (!fault_in(concat("sums of ", longer.flash_keys, " values"), longer, probe).empty()) break;
  }
  right_.quantized_products = true;
}

bool FirstUse::multiplies_rightly(DType blocks) {
  if (right_blocks_.contains(blocks)) return right_blocks_[blocks];
  const auto probe = [blocks](Trial& t) {
    return product_with(t, BlockMatrix({conformance::random_blocks(t, blocks, 136, kWidth)}, t.type));
  };
  return right_blocks_[blocks] = passes(concat("ggml's matmul in ", name_of(blocks)), {.quantized_products = true},
                                        [&probe](Ops& ops) { return fault_of(ops, DType::bf16, probe); });
}

std::string FirstUse::fault_in(const std::string& name, const FastPaths& paths, const Probes& probes) {
  const std::string key = concat(circumstances_, " | ", name);
  if (verdicts_.get(key).empty()) {
    Ops ops(examinee_(paths), DType::bf16);
    const std::string fault = probes(ops);
    verdicts_.set(key, fault.empty() ? std::string(kRight) : fault);
  }
  return verdicts_.get(key) == kRight ? "" : verdicts_.get(key);
}

// The cause of an error may pass, as when another program holds the memory, so the next process checks again.
bool FirstUse::passes(const std::string& name, const FastPaths& paths, const Probes& probes) {
  std::string fault;
  try {
    fault = fault_in(name, paths, probes);
  } catch (const RunError& error) {
    fault = error.what();
  }
  if (fault.empty()) return true;
  faults_.push_back(concat(name, " failed its check on this GPU (", fault, ")"));
  owner_.note(faults_.back() + ", so a slower path runs");
  return false;
}

}  // namespace mutoscope::ggml
