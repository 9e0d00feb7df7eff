#pragma once

#include <optional>
#include <string_view>

#include "model_files/family.h"
#include "model_files/labels.h"
#include "mutoscope/message.h"

// A model's two experts have the same tensors, and so do the LoRAs for them.
namespace mutoscope {

// Each family that has experts is asked which expert the label names.
std::optional<Clue<Expert>> expert_in(const Label& label, Families families);

// The result is "high-noise" or "low-noise".
const char* name_of(Expert expert);
Expert other_than(Expert expert);
// The message mentions the setting that applies a LoRA to this expert.
Message lora_flag(Expert expert);
// With the noun "a LoRA for ", the result reads like "is named as a LoRA for the high-noise expert".
std::string claim_of(const Clue<Expert>& expert, std::string_view noun);
// The result is the advice that ends a refusal based on this clue.
const char* way_out_of(const Clue<Expert>& expert);

}  // namespace mutoscope
