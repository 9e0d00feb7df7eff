#include "layers/sequence_split.h"

#include <algorithm>

// An all-to-all needs equal shares, so every rank's is padded to the first rank's. Only the last ranks have less, so
// the shares that arrive are already in order, with all of the padding after them. The padding is never read.
namespace mutoscope {
namespace {

Tensor cut_to(const Tensor& x, int axis, Span span) { return x.slice(axis, span.start, span.stop()); }

// `padded` is [tokens, heads, dim], and so is the result.
Tensor without_padding(const Tensor& padded, int64_t tokens, int64_t heads) {
  return padded.slice(0, 0, tokens).slice(1, 0, heads);
}

}  // namespace

SequenceSplit::SequenceSplit(const Ranks& ranks, int64_t tokens)
    : ranks_(ranks.split().sequence > 1 ? &ranks : nullptr), tokens_(tokens), own_(ranks.sequence_share(tokens)) {}

Span SequenceSplit::own(Span run) const {
  if (!is_split()) return run;
  const int64_t start = std::clamp(own_.start, run.start, run.stop());
  return {start, std::clamp(own_.stop(), start, run.stop()) - start};
}

Tensor SequenceSplit::own(const Tensor& x, int axis) const { return is_split() ? cut_to(x, axis, own_) : x; }

std::vector<Segment> SequenceSplit::own(std::span<const Segment> segments) const {
  std::vector<Segment> result;
  for (const auto& [start, stop, row] : segments) {
    const Span part = own(Span{start, stop - start});
    if (part.count > 0) result.push_back({part.start - own_.start, part.stop() - own_.start, row});
  }
  return result;
}

Tensor SequenceSplit::own_of_run(const Tensor& x, Span run) const {
  const Span part = own(run);
  return cut_to(x, 0, {part.start - run.start, part.count});
}

Tensor SequenceSplit::run_among_own(const Tensor& x, Span run) const {
  const Span part = own(run);
  return cut_to(x, 0, {part.count > 0 ? part.start - own_.start : 0, part.count});
}

Tensor SequenceSplit::gather(Ops& ops, const Tensor& x) const {
  if (!is_split()) return x;
  const int count = ranks_->split().sequence;
  Shape shape = x.shape();
  shape[0] = ceil_div(tokens_, count);
  shape.insert(shape.begin(), count);
  const Tensor sent = ops.empty(shape, x.dtype());
  for (int rank = 0; rank < count; ++rank) ops.copy(x, sent[rank].slice(0, 0, own_.count));
  return ranks_->all_to_all_over_sequence(ops, sent).flatten(0).slice(0, 0, tokens_);
}

Tensor SequenceSplit::by_heads(Ops& ops, const Tensor& x) const {
  if (!is_split()) return x;
  const int count = ranks_->split().sequence;
  const int64_t heads = x.size(1);
  const Tensor sent = ops.empty({count, ceil_div(tokens_, count), ceil_div(heads, count), x.size(2)}, x.dtype());
  for (int rank = 0; rank < count; ++rank) {
    const Span theirs = padded_share(heads, rank, count);
    ops.copy(cut_to(x, 1, theirs), without_padding(sent[rank], own_.count, theirs.count));
  }
  const Tensor received = ranks_->all_to_all_over_sequence(ops, sent);
  return without_padding(received.flatten(0), tokens_, ranks_->sequence_share(heads).count);
}

Tensor SequenceSplit::by_tokens(Ops& ops, const Tensor& x, int64_t heads) const {
  if (!is_split()) return x;
  const int count = ranks_->split().sequence;
  Tensor shares = ops.empty({count, ceil_div(tokens_, count), ceil_div(heads, count), x.size(2)}, x.dtype());
  ops.copy(x, without_padding(shares.flatten(0), tokens_, x.size(1)));
  shares = ranks_->all_to_all_over_sequence(ops, shares);
  Tensor y = ops.empty({own_.count, heads, x.size(2)}, x.dtype());
  for (int rank = 0; rank < count; ++rank) {
    const Span theirs = padded_share(heads, rank, count);
    ops.copy(without_padding(shares[rank], own_.count, theirs.count), cut_to(y, 1, theirs));
  }
  return y;
}

Tensor SequenceSplit::self_attention(Ops& ops, const Tensor& q, const Tensor& k, const Tensor& v, Shape grid,
                                     int64_t layer, std::vector<Conditioning> conditioning,
                                     const Tensor& coarse_gate) const {
  std::vector<Tensor> inputs{q, k, v, coarse_gate};
  for (Tensor& input : inputs) {
    if (input) input = by_heads(ops, input);
  }
  const Tensor y =
      ops.self_attention(inputs[0], inputs[1], inputs[2], std::move(grid), layer, std::move(conditioning), inputs[3]);
  inputs.clear();
  return by_tokens(ops, y, q.size(1));
}

Tensor SequenceSplit::attention(Ops& ops, const Tensor& q, const Tensor& k, const Tensor& v,
                                const Softmax& softmax) const {
  if (!is_split()) return ops.attention(q, k, v, softmax);
  // Heads are shared out as tokens are, so a split of the heads gathers their results.
  const SequenceSplit heads(*ranks_, q.size(1));
  const Tensor keys = by_heads(ops, k);
  const Tensor y = ops.attention(heads.own(q, 1), keys, by_heads(ops, v), softmax);
  return ops.contiguous(heads.gather(ops, y.permute({1, 0, 2})).permute({1, 0, 2}), y.dtype());
}

}  // namespace mutoscope
