#pragma once

#include "engine/window_runner.h"
#include "families/h3/conditions.h"

namespace mutoscope::h3 {

// An EncodedCondition holds f32 latents on the host, in the sampler's scale. Either may be absent.
struct EncodedCondition {
  Condition::Kind kind;
  Tensor video;  // [channels, frames, height, width]
  Tensor audio;  // [2, length, channels]
};

std::vector<EncodedCondition> encode(const std::vector<Condition>& conditions, Networks& networks, const Hooks& hooks);
// The result has placeholders. The job holds `host_bytes` meanwhile.
std::vector<EncodedCondition> plan_encoding(const std::vector<Condition>& conditions, Planner& planner,
                                            int64_t host_bytes);

// `model` must outlive the result.
Codecs codecs_of(const ModelFolder& model);

}  // namespace mutoscope::h3
