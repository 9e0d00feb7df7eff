#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "mutoscope/adapter.h"
#include "mutoscope/request.h"

namespace mutoscope {

// FILE[:STRENGTH[/STRENGTH...]]. A path that exists as typed is never split.
// Its other fields are those of `lora`.
Lora parse_lora(const std::string& text, Lora lora = {});
// ai-toolkit's [{"path": ..., "strength": ...}, ...]
std::vector<Lora> parse_lora_list(const std::string& json);
// Removes each <lora:name:0.8> from the prompt, and finds its file in `folder`. An empty one has no files.
std::vector<Lora> take_lora_tags(std::string& prompt, const std::string& folder);
// The same, where `find` gives a name's path, or nothing. `unknown` ends the message about a name that has none.
using LoraFinder = std::function<std::string(std::string_view name)>;
std::vector<Lora> take_lora_tags(std::string& prompt, const LoraFinder& find, std::string_view unknown);
// Refuses a tag anywhere but in the prompt.
void refuse_stray_lora_tags(const Request& request);
// Refuses more than a job may have.
void check_binding_count(size_t count);
// One with a `from_frame` ends whatever use of the same file came before it. `add` registers a file.
std::vector<Binding> bindings_of(std::vector<Lora> loras, const std::function<Adapter(const Lora&)>& add);

}  // namespace mutoscope
