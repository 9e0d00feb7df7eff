#pragma once

#include "families/h3/conditions.h"
#include "text/qwen_vision.h"
#include "text/token_ids.h"

namespace mutoscope::h3 {

// The Prompt is all that Qwen reads: a label for each condition, with its frames, and then the user's text.
class Prompt {
 public:
  Prompt(const std::string& text, const std::vector<Condition>& conditions, int64_t text_width,
         const JobContext& context);
  // These states [tokens, text width] come from --inputs, and need no encoding.
  explicit Prompt(Tensor states) : states_(std::move(states)) {}

  // Each vision block has these tokens, with the two markers around it.
  const std::vector<Span>& vision_blocks() const { return vision_blocks_; }
  // Both return the states as [tokens, text width] on the host. The job holds `host_bytes` meanwhile.
  Tensor encode(Networks& networks, const ProgressSink& progress) const;
  Tensor plan(Planner& planner, int64_t host_bytes) const;

 private:
  class Writer;

  Network<QwenVision>& vision_tower(Networks& networks) const {
    return networks.get<QwenVision>("vision_tower", vision_part_);
  }
  Tensor read(Networks& networks, const std::vector<Tensor>& features, const ProgressSink& progress) const;

  TokenIds ids_;
  std::vector<Span> vision_blocks_;
  std::vector<FramePair> pairs_;  // There is one for each vision block.
  std::string vision_part_;       // The tower is in this part of the model.
  Tensor states_;
};

AnyNetwork& text_encoder_of(Networks& networks);

}  // namespace mutoscope::h3
