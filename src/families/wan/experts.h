#pragma once

#include <span>
#include "engine/summary.h"

// Any expert of Wan 2.2 A14B loads in the other's place, and so does any LoRA for one. These checks catch the mix-ups.
namespace mutoscope::wan {

class Variant;

// Refuses an expert that is alone, given twice, or in the other's place.
void check_experts(const Variant& variant);
// Throws a LoraMismatch if a LoRA for one expert would change the other.
void check_expert_loras(const Variant& variant, std::span<const LabelledLora> loras, Identity& identity,
                        const NoteSink& note);

}  // namespace mutoscope::wan
