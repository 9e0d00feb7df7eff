#pragma once

#include <optional>
#include <string_view>
#include "model_files/family.h"

namespace mutoscope::wan {

// `path` is a file name or a metadata title, such as "wan2.2_t2v_high_noise_14B" or "Wan2_2-T2V-A14B-LOW_fp8". The
// result is empty if it names both experts, or has only a phrase such as "low_poly".
std::optional<Expert> expert_named_in(std::string_view path);

}  // namespace mutoscope::wan
