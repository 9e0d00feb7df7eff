#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace mutoscope {

// A Distillation describes a checkpoint or a LoRA that was distilled to take few steps, with no guidance.
struct Distillation {
  int64_t steps;
  // A LoRA with "lightning" or "turbo" in its name may just depict those things.
  bool may_be_a_subject = false;
};

// `text` is a file's name or a title from its metadata, such as "t2v_lightx2v_4steps_lora_v1.1_high_noise".
std::optional<Distillation> distillation_named_in(std::string_view text);

}  // namespace mutoscope
