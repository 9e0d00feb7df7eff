#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "mutoscope/request.h"

// These functions say which of a job's LoRAs a user means, and change it. They read no LoRA.
namespace mutoscope {

// A LoRA goes by its file's name, without the folder and the ending.
std::string short_name_of(const std::string& path);
// The result is unset unless `text` has the form 0.8 or 1/0.8/0.5.
std::optional<std::vector<double>> strengths_spelled(const std::string& text);

// A LoraTag is a <lora:name:0.8> in a prompt.
struct LoraTag {
  Lora lora;         // This has only the experts, and the name as its path.
  size_t start = 0;  // The strength, with its colon, is this range of the prompt.
  size_t end = 0;
};
std::vector<LoraTag> lora_tags_in(std::string_view prompt);

// Each of `given` changes the uses that `loras` has of its file, or else is added. A use keeps its expert, its stage
// and its limits, unless they are given too.
void change_loras(std::vector<Lora>& loras, const std::vector<Lora>& given);
// A tag will add its LoRA, which would count twice if it stayed in `loras`.
void drop_tagged_loras(std::vector<Lora>& loras, std::string_view prompt);
// If `given` is for one expert or for the second stage, a use of its file for both becomes a use for each. A change
// then leaves the other alone.
void split_loras_for(const Lora& given, bool has_two_experts, std::vector<Lora>& loras);

}  // namespace mutoscope
