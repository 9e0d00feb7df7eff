#pragma once

#include "engine/identity.h"

// Wan's part of engine/identity.h.
namespace mutoscope::wan {

class Variant;

Identity identify(const Variant& variant, std::span<const LabelledLora> loras, Request& request, const NoteSink& note);

}  // namespace mutoscope::wan
