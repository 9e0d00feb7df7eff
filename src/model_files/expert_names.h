#pragma once

#include <optional>
#include <string_view>

#include "engine/recipe.h"
#include "model_files/labels.h"

// The two experts of Wan 2.2 A14B have the same tensors, and so have the LoRAs for them.
namespace mutoscope {

// Reads a file's name or a title from its metadata, such as "wan2.2_t2v_high_noise_14B" or "Wan2_2-T2V-A14B-LOW_fp8".
// A name that has both experts, or a phrase such as "low_poly", points to neither.
std::optional<Expert> expert_named_in(std::string_view path);

// "high-noise" or "low-noise"
const char* name_of(Expert expert);
Expert other_than(Expert expert);
std::string lora_flag(Expert expert);
// "is named as a LoRA for the high-noise expert", where the noun is "a LoRA for ".
std::string claim_of(const Clue<Expert>& expert, std::string_view noun);
// The end of a refusal that rests on this clue.
const char* way_out_of(const Clue<Expert>& expert);

}  // namespace mutoscope
