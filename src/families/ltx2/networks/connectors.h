#pragma once

#include <functional>

#include "families/ltx2/networks/attention.h"
#include "layers/feed_forward.h"
#include "weights/blocks.h"

namespace mutoscope::ltx2 {

// Prompts are padded to this length with learned registers.
constexpr int64_t kTextLength = 1024;

// The connectors turn the text encoder's hidden states into the context that each modality attends to. They run once
// per prompt, so they hold one block's weights at a time.
class Connectors {
 public:
  using Config = ConnectorsConfig;

  struct Text {
    Tensor states;  // `states` is [tokens, states, text width] on the host, without padding.
    int64_t length = kTextLength;
  };

  Connectors(const ConnectorsConfig& config, WeightSet& weights);

  // The result has an f32 [length, width] on the host for each text and modality.
  std::vector<PerModality<Tensor>> connect(const std::vector<Text>& texts,
                                           const std::function<void(double)>& progress) const;

 private:
  struct Block {
    Attention attention;
    FeedForward feed_forward;
  };

  struct Stack {
    Stack(const ConnectorsConfig& config, const Scope& root, Modality modality);

    Weight* bias = nullptr;
    Weight* registers;
    Blocks<Linear> projection;  // The projection is larger than any block, so it is split by rows.
    Blocks<Block> blocks;
  };

  Tensor features_of(const Tensor& states) const;
  std::vector<Tensor> project(Modality modality, const std::vector<Text>& texts,
                              const std::vector<Tensor>& features) const;

  ConnectorsConfig config_;
  Ops& ops_;
  Share features_;  // This rank's projections take this share of the features.
  PerModality<Stack> stacks_;
};

}  // namespace mutoscope::ltx2
