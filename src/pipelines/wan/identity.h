#pragma once

#include "pipelines/identity.h"

// Wan's part of pipelines/identity.h.
namespace mutoscope::wan {

class Variant;

Identity identify(const Variant& variant, std::span<const LabelledLora> loras, Request& request, const NoteSink& note);

}  // namespace mutoscope::wan
