#include "families/ltx2/networks/attention.h"

#include <cmath>
#include <numbers>

namespace mutoscope::ltx2 {
namespace {

// The norms of Q and K use this epsilon, whatever the config gives the other norms.
constexpr float kEps = 1e-6F;

std::vector<Scope> input_parts(const Scope& scope, bool has_context) {
  if (has_context) return {scope / "to_q"};
  return {scope / "to_q", scope / "to_k", scope / "to_v"};
}

// The channel pairs are interleaved among the axes. Any pairs that are left over come first and are not rotated.
SplitRope tables_of(const Ops& ops, const Rotation::Run& run, int64_t width, double theta) {
  const int64_t columns = width / 2 / std::ssize(run.axes);
  std::vector<float> frequencies(columns);
  for (int64_t i = 0; i < columns; ++i) {
    const double exponent = static_cast<double>(i) / static_cast<double>(std::max<int64_t>(columns - 1, 1));
    frequencies[i] = static_cast<float>(std::pow(theta, exponent) * std::numbers::pi / 2);
  }
  SplitRope rope{.grid = run.grid, .pad = width / 2 - columns * std::ssize(run.axes)};
  for (int axis = 0; const std::vector<float>& positions : run.axes) {
    const Tensor both = ops.table({2, std::ssize(positions), columns}, [&](std::span<float> table) {
      for (size_t i = 0; i < table.size() / 2; ++i) {
        // The angle is rounded to f32 as in the reference implementations, which matters at 15,000 radians.
        const float angle = (positions[i / columns] * 2 - 1) * frequencies[i % columns];
        table[i] = std::cos(angle);
        table[table.size() / 2 + i] = std::sin(angle);
      }
    });
    rope.tables.push_back({both[0], both[1], axis++});
  }
  return rope;
}

}  // namespace

Rotation::Rotation(const Ops& ops, const std::vector<Run>& runs, int64_t width, int64_t heads, double theta,
                   const SequenceSplit& split)
    : heads_(heads), split_(split) {
  for (const Run& run : runs) tables_.push_back(tables_of(ops, run, width, theta));
}

std::vector<Conditioning> Rotation::conditioning() const {
  std::vector<Conditioning> runs;
  for (size_t i = 0; i + 1 < tables_.size(); ++i) runs.push_back({element_count(tables_[i].grid)});
  return runs;
}

void Rotation::apply(Ops& ops, const Tensor& x, const Share& channels) const {
  for (Span run{0, 0}; SplitRope tables : tables_) {
    const int64_t dim = channels.whole / heads_;
    run = {run.stop(), element_count(tables.grid)};
    tables.head_start = channels.start / dim;
    tables.first_token = split_.own(run).start - run.start;
    ops.split_rope(split_.run_among_own(x, run).unflatten(1, {channels.count / dim, dim}).unsqueeze(0), tables);
  }
}

Attention::Attention(const Scope& scope, int64_t width, const Heads& heads, std::optional<int64_t> context_width,
                     int64_t inseparable)
    : ops_(&scope.ops()),
      dim_(heads.dim),
      heads_(scope.heads(heads.count / inseparable).times(inseparable)),
      from_input_(input_parts(scope, context_width.has_value()), width, heads_.times(dim_)),
      to_out_(scope / "to_out.0", heads_.times(dim_), width),
      q_norm_(scope / "norm_q", heads_.times(dim_), kEps),
      k_norm_(scope / "norm_k", heads_.times(dim_), kEps) {
  if (context_width)
    from_context_ = Linear(std::vector{scope / "to_k", scope / "to_v"}, *context_width, heads_.times(dim_));
  if (heads.gated) head_gates_ = Linear(scope / "to_gate_logits", width, heads_, {.sensitive = true});
}

void Attention::within(const Tensor& stream, const Tensor& x, const Rotation& rotation, int64_t layer,
                       const Gate& gate) const {
  const Tensor qkv = from_input_(x);
  const Tensor q = prepared(part(qkv, 0), q_norm_, rotation);
  const Tensor k = prepared(part(qkv, 1), k_norm_, rotation);
  const Tensor attended = rotation.split().self_attention(*ops_, by_head(q), by_head(k), by_head(part(qkv, 2)),
                                                          rotation.grid(), layer, rotation.conditioning());
  finish(stream, x, attended, gate);
}

void Attention::bypass(const Tensor& stream, const Tensor& x, const Gate& gate) const {
  finish(stream, x, by_head(ops_->operand(part(from_input_(x), 2))), gate);
}

void Attention::across(const Tensor& stream, const Tensor& x, const Rotation& rotation, const KeysAndValues& context,
                       const Gate& gate) const {
  const Softmax softmax{.scale = attention_scale(dim_), .may_round = true};
  const Tensor attended = context.split.attention(*ops_, by_head(prepared(from_input_(x), q_norm_, rotation)),
                                                  by_head(context.keys), by_head(context.values), softmax);
  finish(stream, x, attended, gate);
}

Attention::KeysAndValues Attention::project(const Tensor& context, const Rotation& rotation) const {
  const Tensor kv = (*from_context_)(context);
  return {prepared(part(kv, 0), k_norm_, rotation), part(kv, 1), rotation.split()};
}

Tensor Attention::part(const Tensor& fused, int64_t index) const {
  return fused.slice(1, index * heads_.count * dim_, (index + 1) * heads_.count * dim_);
}

Tensor Attention::prepared(const Tensor& x, const NormAcrossHeads& norm, const Rotation& rotation) const {
  norm(by_head(x));
  rotation.apply(*ops_, x, heads_.times(dim_));
  return x;
}

void Attention::finish(const Tensor& stream, const Tensor& x, const Tensor& attended, const Gate& gate) const {
  if (head_gates_) {
    const Tensor gates = (*head_gates_)(x, {.activation = Activation::twice_sigmoid}, DType::f32);  // [tokens, heads]
    ops_->multiply(attended, gates.unsqueeze(2), attended);
  }
  gate.add_to(stream, to_out_, join_heads(attended));
}

}  // namespace mutoscope::ltx2
