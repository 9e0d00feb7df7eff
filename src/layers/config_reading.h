#pragma once

#include "core/tensor.h"
#include "formats/json.h"

// What the readers of diffusers' configs share. An absent value passes each check.
namespace mutoscope {

void require_class(const Json& config, std::string_view wanted);
void require_size(const Json& size, int64_t wanted);
// A list of numbers from 1 to 64.
Shape small_numbers(const Json& list, Shape fallback);

}  // namespace mutoscope
