#pragma once

#include <vector>

#include "ranks/ranks.h"

namespace mutoscope {

// A SequenceSplit shares a sequence's tokens among the sequence ranks, as in DeepSpeed Ulysses (Jacobs et al. 2023,
// arXiv:2309.14509). Each rank runs the layers on its own tokens, and attends over all tokens with its own heads. A
// rank may have no tokens or no heads. With one sequence rank, nothing is copied.
class SequenceSplit {
 public:
  // The default is a sequence that every rank holds whole.
  SequenceSplit() = default;
  // `ranks` must outlive the result.
  SequenceSplit(const Ranks& ranks, int64_t tokens);

  // This rank has these of the tokens in `run`.
  Span own(Span run) const;
  // The result is a view of this rank's tokens, which lie along `axis`.
  Tensor own(const Tensor& x, int axis = 0) const;
  // The result covers this rank's tokens, and counts from the first of them.
  std::vector<Segment> own(std::span<const Segment> segments) const;
  // These two are views of the tokens in `run` that this rank has. The first takes a tensor of the run's tokens, and
  // the second a tensor of this rank's.
  Tensor own_of_run(const Tensor& x, Span run) const;
  Tensor run_among_own(const Tensor& x, Span run) const;
  int64_t first_token() const { return own_.start; }

  // All sequence ranks make the following calls together.
  // [own tokens, ...] becomes [tokens, ...].
  Tensor gather(Ops& ops, const Tensor& x) const;
  // [own tokens, heads, dim] becomes [tokens, own heads, dim].
  Tensor by_heads(Ops& ops, const Tensor& x) const;
  // [tokens, own heads, dim] becomes [own tokens, heads, dim].
  Tensor by_tokens(Ops& ops, const Tensor& x, int64_t heads) const;
  // This is Ops::self_attention, with all tensors and the result as [own tokens, heads, dim].
  Tensor self_attention(Ops& ops, const Tensor& q, const Tensor& k, const Tensor& v, Shape grid, int64_t layer,
                        std::vector<Conditioning> conditioning = {}, const Tensor& coarse_gate = {}) const;
  // This is Ops::attention for keys and values of this sequence, and queries that every rank holds whole.
  Tensor attention(Ops& ops, const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax) const;

 private:
  bool is_split() const { return ranks_ != nullptr; }

  const Ranks* ranks_ = nullptr;
  int64_t tokens_ = 0;
  Span own_{0, 0};
};

}  // namespace mutoscope
