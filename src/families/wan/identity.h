#pragma once

#include <span>
#include "engine/summary.h"

// What a Wan model and its LoRAs are taken for.
namespace mutoscope::wan {

class Variant;

Identity identify(const Variant& variant, std::span<const LabelledLora> loras, Request& request, const NoteSink& note);

}  // namespace mutoscope::wan
