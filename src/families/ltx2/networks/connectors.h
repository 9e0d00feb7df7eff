#pragma once

#include <functional>

#include "families/ltx2/networks/attention.h"
#include "layers/feed_forward.h"
#include "weights/blocks.h"

namespace mutoscope::ltx2 {

// Prompts are filled up with learned registers to this length.
constexpr int64_t kTextLength = 1024;

// Turns the text encoder's hidden states into what each modality attends to. It runs once a prompt, so it holds one
// block's weights at a time.
class Connectors {
 public:
  using Config = ConnectorsConfig;

  struct Text {
    Tensor states;  // [tokens, states, text width] on the host, of real tokens only
    int64_t length = kTextLength;
  };

  Connectors(const ConnectorsConfig& config, WeightSet& weights);

  // For each text, f32 [length, width] on the host.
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
    Blocks<Linear> projection;  // some of its rows in each, since it is larger than any block
    Blocks<Block> blocks;
  };

  Tensor features_of(const Tensor& states) const;
  std::vector<Tensor> project(Modality modality, const std::vector<Text>& texts,
                              const std::vector<Tensor>& features) const;

  ConnectorsConfig config_;
  Ops& ops_;
  Share features_;  // that the projections take here
  PerModality<Stack> stacks_;
};

}  // namespace mutoscope::ltx2
