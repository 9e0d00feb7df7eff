#pragma once

#include <span>
#include "engine/summary.h"

// `identify` works out which Wan model this is, and whether it or its LoRAs are distilled.
namespace mutoscope::wan {

class Variant;

Identity identify(const Variant& variant, std::span<const LabelledLora> loras, Request& request, const NoteSink& note);

}  // namespace mutoscope::wan
