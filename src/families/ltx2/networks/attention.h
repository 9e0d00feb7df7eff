#pragma once

#include <optional>

#include "families/ltx2/networks/config.h"
#include "layers/attention.h"

// The transformer and the connectors are built from these layers.
namespace mutoscope::ltx2 {

// Rotation is LTX's rotary embedding (RoPE). Its frequencies span the whole width, so every head rotates differently.
class Rotation {
 public:
  // A run of tokens fills `grid`. `axes` has the positions, from 0 to 1, along each of the grid's first few axes.
  struct Run {
    Shape grid;
    std::vector<std::vector<float>> axes;
  };

  // The default Rotation changes nothing.
  Rotation() = default;
  // The runs follow each other.
  Rotation(const Ops& ops, const std::vector<Run>& runs, int64_t width, int64_t heads, double theta,
           const SequenceSplit& split = {});

  // Sparse attention cuts the last run's grid into blocks, and takes the runs before it as conditioning.
  const Shape& grid() const { return tables_.back().grid; }
  std::vector<Conditioning> conditioning() const;
  // This rank holds these of the tokens.
  const SequenceSplit& split() const { return split_; }

  // `x` is [tokens, channels], and is rotated in place. `channels` says which part of the whole width it holds.
  void apply(Ops& ops, const Tensor& x, const Share& channels) const;

 private:
  std::vector<SplitRope> tables_;  // Each run has one entry.
  int64_t heads_ = 0;
  SequenceSplit split_;
};

// A Gate multiplies a layer's result. An empty Gate stands for 1.
struct Gate {
  // stream += gate * layer(x)
  template <typename Layer>
  void add_to(const Tensor& stream, const Layer& layer, const Tensor& x) const {
    if (segments.empty()) return layer.add_to(stream, x, rows);
    for (const auto& [start, stop, row] : segments)
      layer.add_to(stream.slice(0, start, stop), x.slice(0, start, stop), rows[row]);
  }

  Tensor rows;  // `rows` is [rows, width]. Without segments it is [width], and applies to all tokens.
  std::span<const Segment> segments;
};

// Q and K are normalised across all heads, and each head's result is gated by the query's own token.
class Attention {
 public:
  // Both tensors are [tokens, heads * dim]. If their tokens are split over ranks, the queries' must not be.
  struct KeysAndValues {
    Tensor keys;
    Tensor values;
    SequenceSplit split;
  };

  // Without `context_width` this is self-attention, and Q, K and V come from one matmul. Otherwise K and V share one.
  // Each run of `inseparable` heads stays on one rank.
  Attention(const Scope& scope, int64_t width, const Heads& heads, std::optional<int64_t> context_width = {},
            int64_t inseparable = 1);

  // `within`, `bypass` and `across` each compute stream += gate * attention(x), where `x` is [tokens, width].
  void within(const Tensor& stream, const Tensor& x, const Rotation& rotation, int64_t layer,
              const Gate& gate = {}) const;
  // Spatio-temporal guidance calls `bypass` in place of `within`. Each token then gets its own value vector.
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
