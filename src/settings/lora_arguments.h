#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "mutoscope/adapter.h"
#include "mutoscope/request.h"

namespace mutoscope {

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
// The same, where `find` gives a name's path, or nothing. `unknown` ends the message about a name that has none.
using LoraFinder = std::function<std::string(std::string_view name)>;
std::vector<LoraArgument> take_lora_tags(std::string& prompt, const LoraFinder& find, std::string_view unknown);
// Refuses a tag anywhere but in the prompt.
void refuse_stray_lora_tags(const Request& request);
// Refuses more than a job may have.
void check_binding_count(size_t count);
// One with a `from_frame` ends whatever use of the same file came before it. `add` registers a file.
std::vector<Binding> bindings_of(std::vector<LoraArgument> loras,
                                 const std::function<Adapter(const std::string& path)>& add);

}  // namespace mutoscope
