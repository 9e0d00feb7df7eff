#pragma once

#include <optional>
#include <string_view>
#include "model_files/family.h"

namespace mutoscope::wan {

// Reads a file's name or a title from its metadata, such as "wan2.2_t2v_high_noise_14B" or "Wan2_2-T2V-A14B-LOW_fp8".
// A name that has both experts, or a phrase such as "low_poly", points to neither.
std::optional<Expert> expert_named_in(std::string_view path);

}  // namespace mutoscope::wan
