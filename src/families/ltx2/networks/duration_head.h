#pragma once

#include "families/ltx2/networks/config.h"
#include "layers/feed_forward.h"

namespace mutoscope::ltx2 {

struct DurationHeadConfig {
  static DurationHeadConfig read(const Json& config);

  PerModality<int64_t> text_widths;
  int64_t width;
  int64_t queries;
  int64_t heads;
  int64_t hidden;
};

// The duration head predicts how long the shot that a prompt describes should last. A few learned queries pool the
// connectors' outputs. It has about two million weights, so it stays in f32 and every rank holds all of it.
class DurationHead {
 public:
  using Config = DurationHeadConfig;

  DurationHead(const DurationHeadConfig& config, WeightSet& weights);

  // Each text is f32 [length, width] on the host. The result is f32 [1, 1] on the host, the logarithm of the seconds.
  Tensor log_seconds(const PerModality<Tensor>& text) const;

 private:
  struct Input {
    Input(const DurationHeadConfig& config, const Scope& root, Modality modality);

    Linear project;
    Weight* embedding;
  };

  Tensor pooled(const Tensor& tokens) const;

  DurationHeadConfig config_;
  Ops& ops_;
  PerModality<Input> inputs_;
  Weight* queries_;
  Linear to_q_;
  Linear to_k_;
  Linear to_v_;
  Linear to_out_;
  FeedForward regress_;
};

}  // namespace mutoscope::ltx2
