#pragma once

#include "layers/linear.h"

// The transformer, its text refiner and the VAE's decoder share these two layers. A checkpoint in upstream's form keeps
// its fused `attn.qkv_proj` and `mlp.fc1`, whose rows are put in order as they load.
namespace mutoscope::h3 {

// Tokens in a segment take that row of `gates` [rows, width]. With no gates, the result is added as it is.
struct Gating {
  Tensor gates;
  std::span<const Segment> segments;
};

// Q and K are RMS-normalised head by head.
class Attention {
 public:
  struct Sizes {
    int64_t width;
    Share heads;
    int64_t head_dim;
    float eps;
    bool has_gains = true;
  };

  Attention(const Scope& scope, const Sizes& sizes, const LinearOptions& options);

  // `x` is [batch * tokens, width], and the optional `rope` is [1, tokens, 1, pairs, 2]. The result has Q, K and V, as
  // [3, batch, tokens, heads, head_dim].
  Tensor project(const Tensor& x, const Tensor& rope, int64_t batch = 1) const;
  // FastH3 has a gate on its sparse attention's coarse branch, as [tokens, heads, head_dim]. Other models give no
  // tensor.
  Tensor coarse_gate(const Tensor& x) const;
  // stream += gate * to_out(mixed), where `mixed` is [batch * tokens, heads, head_dim].
  void add_to(const Tensor& stream, const Tensor& mixed, const Gating& gating = {}) const;

 private:
  Ops* ops_;
  Sizes sizes_;
  Linear to_qkv_;
  Linear to_out_;
  std::optional<Linear> to_coarse_gate_;
  Weight* q_gain_ = nullptr;
  Weight* k_gain_ = nullptr;
};

class SwiGlu {
 public:
  // `block` is the scope around the feed-forward.
  SwiGlu(const Scope& block, int64_t width, const Share& hidden, const LinearOptions& options);

  // stream += gate * down(silu(gate(x)) * value(x))
  void add_to(const Tensor& stream, const Tensor& x, const Gating& gating = {}) const;

 private:
  Linear gate_;
  Linear value_;
  Linear down_;
};

}  // namespace mutoscope::h3
