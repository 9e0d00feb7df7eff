#pragma once

#include <span>
#include "engine/summary.h"

// These functions work out which LTX model this is, and whether its LoRAs distil it.
namespace mutoscope::ltx2 {

Identity identify(const ModelFolder& model, std::span<const LabelledLora> loras, Request& request,
                  const NoteSink& note);
// The second stage takes the distilled model's last steps, so the dev model needs the distilled LoRA there.
void check_second_stage(const ModelFolder& model, std::span<const LabelledLora> loras, const Request& settings,
                        Identity& identity);

}  // namespace mutoscope::ltx2
