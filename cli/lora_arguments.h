#pragma once

#include <optional>
#include <string>
#include <vector>

#include "mutoscope/adapter.h"

namespace mutoscope::cli {

// An adapter as the user names it.
struct LoraArgument {
  std::string path;
  std::vector<double> strengths{1};  // for each step
  Experts experts = Experts::both;
  Stages stages = Stages::both;
  std::optional<int64_t> from_frame;  // for --lora-at
};

// FILE[:STRENGTH[/STRENGTH...]]. A path that exists as typed is never split.
LoraArgument parse_lora(const std::string& text, Experts experts = Experts::both);
// ai-toolkit's [{"path": ..., "strength": ...}, ...]
std::vector<LoraArgument> parse_lora_list(const std::string& json);
// Removes each <lora:name:0.8> from the prompt, and finds its file in `folder`.
std::vector<LoraArgument> take_lora_tags(std::string& prompt, const std::string& folder);

}  // namespace mutoscope::cli
