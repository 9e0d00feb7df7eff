#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "mutoscope/adapter.h"
#include "mutoscope/request.h"

namespace mutoscope {

// `typed` has the form FILE[:STRENGTH[/STRENGTH...]][:blocks=0-9,20][:layers=attn,ffn]. A path that exists as typed is
// never split. The result's other fields come from `lora`.
Lora parse_lora(const std::string& typed, Lora lora = {});
// `json` is ai-toolkit's list, [{"path": ..., "strength": ...}, ...].
std::vector<Lora> parse_lora_list(const std::string& json);
// The result is the path of the file that a tag calls `name`, or an empty string.
std::string find_lora_in(const std::string& folder, std::string_view name);
// Each <lora:name:0.8> is removed from the prompt, and its file is looked up in `folder`. If `folder` is an empty
// string, no file is found.
std::vector<Lora> take_lora_tags(std::string& prompt, const std::string& folder);
// In this overload, `find` returns a name's path, or an empty string. `unknown` ends the error message about a name
// that has no path.
using LoraFinder = std::function<std::string(std::string_view name)>;
std::vector<Lora> take_lora_tags(std::string& prompt, const LoraFinder& find, std::string_view unknown);
// A LoRA tag in the negative prompt or in a prompt change is refused.
void refuse_stray_lora_tags(const Request& request);
// The check refuses more bindings than a job may have.
void check_binding_count(size_t count);
// A LoRA with a `from_frame` ends any earlier use of the same file. `add` registers a file.
std::vector<Binding> bindings_of(std::vector<Lora> loras, const std::function<Adapter(const Lora&)>& add);

}  // namespace mutoscope
