#pragma once

#include <memory>
#include "engine/prompts.h"
#include "families/ltx2/networks/connectors.h"
#include "families/ltx2/settings.h"
#include "text/token_ids.h"

namespace mutoscope::ltx2 {

// Gemma gives every layer's states, [tokens, states, text width].
TextEncoder gemma_encoder();

// `prompts` includes the negative prompt if a pass needs it. `noise` holds any noise from --inputs.
std::unique_ptr<Job> make_job(Settings settings, std::vector<Prompt> prompts, Latents noise, const ModelFolder& model);

}  // namespace mutoscope::ltx2
