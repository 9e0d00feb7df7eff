#pragma once

#include <optional>
#include <string_view>

#include "model_files/family.h"
#include "model_files/labels.h"
#include "mutoscope/message.h"

// A model's two experts have the same tensors, and so have the LoRAs for them.
namespace mutoscope {

// Asks every family that has experts which of them the label names.
std::optional<Clue<Expert>> expert_in(const Label& label, Families families);

// "high-noise" or "low-noise"
const char* name_of(Expert expert);
Expert other_than(Expert expert);
// Mentions the setting that aims a LoRA at this expert.
Message lora_flag(Expert expert);
// "is named as a LoRA for the high-noise expert", where the noun is "a LoRA for ".
std::string claim_of(const Clue<Expert>& expert, std::string_view noun);
// The end of a refusal that rests on this clue.
const char* way_out_of(const Clue<Expert>& expert);

}  // namespace mutoscope
