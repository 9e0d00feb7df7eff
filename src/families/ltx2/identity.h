#pragma once

#include "engine/identity.h"

// LTX's part of engine/identity.h.
namespace mutoscope::ltx2 {

Identity identify(const ModelFolder& model, std::span<const LabelledLora> loras, Request& request,
                  const NoteSink& note);
// The second stage takes the distilled model's last steps, so the dev model needs the distilled LoRA there.
void check_second_stage(const ModelFolder& model, std::span<const LabelledLora> loras, const Request& settings,
                        Identity& identity);

}  // namespace mutoscope::ltx2
