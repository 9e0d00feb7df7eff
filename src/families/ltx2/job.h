#pragma once

#include "families/ltx2/networks/connectors.h"
#include "families/ltx2/settings.h"
#include "text/token_ids.h"

namespace mutoscope::ltx2 {

// A prompt on its way: ids, then the text encoder's states unless those are given, then what the transformer reads.
struct Prompt {
  TokenIds ids;
  Connectors::Text text;
  PerModality<Tensor> connected;
};

// `prompts` has the negative one too if a pass needs it. `noise` is that of --inputs, where there is any.
std::unique_ptr<Job> make_job(Settings settings, std::vector<Prompt> prompts, Latents noise);

}  // namespace mutoscope::ltx2
