#pragma once

#include <functional>

#include "weights/weights.h"

namespace mutoscope {

struct ReuseRule {
  double threshold = 0;  // A threshold of 0 turns reuse off.
  int64_t warmup = 0;    // The first `warmup` steps are always computed.
  // A skipped step repeats the last velocity or, if this is set, the last prediction of the clean sample.
  bool repeats_clean_sample = false;
};

// Reuse is FlowCache's test of whether a step may reuse the last output. It sums how much the embedded input changes
// from step to step, and calls for a forward pass once the sum reaches the threshold. Each chunk has its own Reuse. All
// ranks follow rank 0's decision.
class Reuse {
 public:
  // An Embedder runs the model's first layer. Its input and output are rows on the device.
  using Embedder = std::function<Tensor(const Tensor& patches)>;

  Reuse(const WeightSet& network, const ReuseRule& rule, Embedder embed)
      : network_(&network), rule_(rule), embed_(std::move(embed)) {}

  // The caller must call `skips` at every step. `input` returns patches [tokens, features] on the device that nothing
  // will overwrite, and is not called while reuse is off.
  bool skips(const std::function<Tensor()>& input, int64_t step, bool must_compute);

  // These two values are all that it carries from step to step. `restore` takes the input as f32 on the host.
  const Tensor& previous_input() const { return restored_ ? restored_ : previous_; }
  double change() const { return sum_; }
  void restore(Tensor previous_input, double change) {
    restored_ = std::move(previous_input);
    sum_ = change;
  }

 private:
  double change_to(const Tensor& patches) const;

  const WeightSet* network_;
  ReuseRule rule_;
  Embedder embed_;
  Tensor previous_;
  Tensor restored_;  // This becomes `previous_` once the type of the input is known.
  double sum_ = 0;
};

}  // namespace mutoscope
