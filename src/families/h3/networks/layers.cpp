#include "families/h3/networks/layers.h"

#include <algorithm>

#include "adapters/fused_rows.h"
#include "layers/attention.h"
#include "layers/feed_forward.h"

namespace mutoscope::h3 {
namespace {

bool has_layer(const Scope& scope) { return scope.weights().checkpoint().tensors.contains((scope / "weight").name()); }

Linear qkv_of(const Scope& scope, const Attention::Sizes& sizes, const LinearOptions& options) {
  const Share own = sizes.heads.times(sizes.head_dim);
  if (!has_layer(scope / "qkv_proj"))
    return {{scope / "to_q", scope / "to_k", scope / "to_v"}, sizes.width, own, options};
  const int64_t all = 3 * own.whole;
  const RowMap to_stacked =
      has_qkv_by_heads(scope.weights().checkpoint()) ? heads_to_stacked(all, sizes.head_dim) : same_rows(all);
  RowMap to_own;
  for (int64_t third = 0; third < 3; ++third)
    to_own.push_back({third * own.whole + own.start, third * own.count, own.count});
  std::vector<Span> rows;
  for (const RowRun& run : composed(to_stacked, to_own)) rows.push_back({run.from, run.count});
  return {scope / "qkv_proj", sizes.width, all, rows, options};
}

// Upstream stores the gate and then the value, and diffusers the reverse.
Linear half_of(const Scope& block, int64_t width, const Share& hidden, bool is_gate, const LinearOptions& options) {
  const bool is_upstream = has_layer(block / "mlp.fc1");
  const Span rows{hidden.start + (is_gate == is_upstream ? 0 : hidden.whole), hidden.count};
  return {block / (is_upstream ? "mlp.fc1" : "ff.net.0.proj"), width, 2 * hidden.whole, {rows}, options};
}

// `stream` and `x` hold the tokens from `first` on.
void add_gated(const Linear& layer, const Tensor& stream, const Tensor& x, int64_t first, const Gating& gating) {
  if (!gating.gates) return layer.add_to(stream, x);
  const std::shared_ptr<const Packed> held = layer.hold();
  for (const Segment& segment : gating.segments) {
    const int64_t start = std::max<int64_t>(segment.start - first, 0);
    const int64_t stop = std::min(segment.stop - first, x.size(0));
    if (start < stop) layer.add_to(stream.slice(0, start, stop), x.slice(0, start, stop), gating.gates[segment.row]);
  }
}

}  // namespace

Attention::Attention(const Scope& scope, const Sizes& sizes, const LinearOptions& options)
    : ops_(&scope.ops()),
      sizes_(sizes),
      to_qkv_(qkv_of(scope, sizes, options)),
      to_out_(scope / "to_out.0", sizes.heads.times(sizes.head_dim), sizes.width, options) {
  if (has_layer(scope / "to_gate_compress"))
    to_coarse_gate_ = Linear(scope / "to_gate_compress", sizes.width, sizes.heads.times(sizes.head_dim), options);
  if (!sizes.has_gains) return;
  q_gain_ = &(scope / "norm_q.weight").plain({sizes.head_dim});
  k_gain_ = &(scope / "norm_k.weight").plain({sizes.head_dim});
}

Tensor Attention::project(const Tensor& x, const Tensor& rope, int64_t batch) const {
  Tensor qkv = split_heads(to_qkv_(x), sizes_.heads.count, sizes_.head_dim).unflatten(1, {batch, x.size(0) / batch});
  const auto gain_of = [this](Weight* gain) {
    return gain != nullptr ? gain->tensor() : ops_->constant({sizes_.head_dim}, 1);
  };
  ops_->rms_rope(qkv[0], {gain_of(q_gain_), rope, sizes_.eps});
  ops_->rms_rope(qkv[1], {gain_of(k_gain_), rope, sizes_.eps});
  return qkv;
}

Tensor Attention::coarse_gate(const Tensor& x) const {
  return to_coarse_gate_ ? split_heads((*to_coarse_gate_)(x), sizes_.heads.count, sizes_.head_dim)[0] : Tensor();
}

void Attention::add_to(const Tensor& stream, const Tensor& mixed, const Gating& gating) const {
  add_gated(to_out_, stream, join_heads(mixed), 0, gating);
}

SwiGlu::SwiGlu(const Scope& block, int64_t width, const Share& hidden, const LinearOptions& options)
    : gate_(half_of(block, width, hidden, true, options)),
      value_(half_of(block, width, hidden, false, options)),
      down_(block / "ff.net.2", hidden, width, options) {}

void SwiGlu::add_to(const Tensor& stream, const Tensor& x, const Gating& gating) const {
  int64_t first = 0;
  for_token_slices(x.size(0), {&gate_, &value_, &down_}, [&](const auto& own) {
    const Tensor hidden = gate_(own(x), {.activation = Activation::silu, .gate = value_(own(x))});
    add_gated(down_, own(stream), hidden, first, gating);
    first += hidden.size(0);
  });
}

}  // namespace mutoscope::h3
