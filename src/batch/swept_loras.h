#pragma once

#include <string>

#include "mutoscope/request.h"

// These functions change the strength of a LoRA that a request has, in its list or as a tag in its prompt.
namespace mutoscope {

// A SweptLora says which of a request's LoRAs a sweep means.
struct SweptLora {
  std::string name;  // An empty name means the only LoRA, and "all" means each.
  Lora kind;         // If this is for one expert or one stage, only such LoRAs count.
};

// `name` is "lora:ink" or just "ink".
SweptLora lora_called(const std::string& name);

bool has_lora(const Request& request, const SweptLora& swept);
// `text` must spell strengths. A request that lacks the LoRA, or has several that could be meant, is refused.
void set_strengths(Request& request, const SweptLora& swept, const std::string& text);

}  // namespace mutoscope
