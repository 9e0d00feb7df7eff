#pragma once

#include <optional>

#include "families/ltx2/networks/config.h"
#include "layers/attention.h"

// What the transformer and the connectors are built from.
namespace mutoscope::ltx2 {

// LTX's rotary positions. Frequencies run across the whole width, so every head turns differently.
class Rotation {
 public:
  // Turns nothing.
  Rotation() = default;
  // Tokens fill `grid`. `axes` has the positions, from 0 to 1, along each of the grid's first few axes.
  Rotation(const Ops& ops, Shape grid, const std::vector<std::vector<float>>& axes, int64_t width, int64_t heads,
           double theta);

  const Shape& grid() const { return tables_.grid; }

  // In place on x [tokens, channels], which are these of the width.
  void apply(Ops& ops, const Tensor& x, const Share& channels) const;

 private:
  SplitRope tables_;
  int64_t heads_ = 0;
};

// What a layer's result is multiplied by. An empty one stands for 1.
struct Gate {
  // stream += gate * layer(x)
  template <typename Layer>
  void add_to(const Tensor& stream, const Layer& layer, const Tensor& x) const {
    if (segments.empty()) return layer.add_to(stream, x, rows);
    for (const auto& [start, stop, row] : segments)
      layer.add_to(stream.slice(0, start, stop), x.slice(0, start, stop), rows[row]);
  }

  Tensor rows;  // [rows, width], or without segments [width] for all tokens
  std::span<const Segment> segments;
};

// Q and K are normalised across all heads, and each head's result is gated by the query's own token.
class Attention {
 public:
  // Each is [tokens, heads * dim].
  struct KeysAndValues {
    Tensor keys;
    Tensor values;
  };

  // With no `context_width` it attends to its own input, and Q, K and V are one matmul. Otherwise K and V are.
  // Runs of `inseparable` heads stay on one rank.
  Attention(const Scope& scope, int64_t width, const Heads& heads, std::optional<int64_t> context_width = {},
            int64_t inseparable = 1);

  // Each does stream += gate * attention, for x [tokens, width].
  void within(const Tensor& stream, const Tensor& x, const Rotation& rotation, int64_t layer,
              const Gate& gate = {}) const;
  // Spatio-temporal guidance's stand-in for `within`: each token gets its own value.
  void bypass(const Tensor& stream, const Tensor& x, const Gate& gate) const;
  void across(const Tensor& stream, const Tensor& x, const Rotation& rotation, const KeysAndValues& context,
              const Gate& gate) const;

  KeysAndValues project(const Tensor& context, const Rotation& rotation) const;

 private:
  Tensor part(const Tensor& fused, int64_t index) const;
  Tensor by_head(const Tensor& x) const { return x.unflatten(1, {heads_.count, dim_}); }
  Tensor prepared(const Tensor& x, const NormAcrossHeads& norm, const Rotation& rotation) const;
  void finish(const Tensor& stream, const Tensor& x, const Tensor& attended, const Gate& gate) const;

  Ops* ops_;
  int64_t dim_;
  Share heads_;
  Linear from_input_;
  std::optional<Linear> from_context_;
  std::optional<Linear> head_gates_;
  Linear to_out_;
  NormAcrossHeads q_norm_;
  NormAcrossHeads k_norm_;
};

}  // namespace mutoscope::ltx2
