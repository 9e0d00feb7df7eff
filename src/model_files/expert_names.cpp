#include "model_files/expert_names.h"

#include <algorithm>

#include "core/text.h"
#include "settings/message.h"

namespace mutoscope {

std::optional<Clue<Expert>> expert_in(const Label& label, Families families) {
  for (const Family* family : families) {
    if (family->expert_named_in == nullptr) continue;
    if (const std::optional<Clue<Expert>> expert = clue_in(label, family->expert_named_in)) return expert;
  }
  return std::nullopt;
}

const char* name_of(Expert expert) { return expert == Expert::high_noise ? "high-noise" : "low-noise"; }

Expert other_than(Expert expert) { return expert == Expert::high_noise ? Expert::low_noise : Expert::high_noise; }

Message lora_flag(Expert expert) {
  return mention(expert == Expert::high_noise ? "high_noise_loras" : "low_noise_loras");
}

std::string claim_of(const Clue<Expert>& expert, std::string_view noun) {
  return concat(expert.is_guess ? "is named as " : "is ", noun, "the ", name_of(expert.value), " expert");
}

const char* way_out_of(const Clue<Expert>& expert) {
  return expert.is_guess ? ". If the name misleads, rename the file" : "";
}

}  // namespace mutoscope
