#pragma once

#include <memory>
#include "engine/prompts.h"
#include "families/wan/settings.h"

namespace mutoscope::wan {

// The noise of --inputs. Either may be absent.
struct GivenNoise {
  Tensor first;
  Tensor later;  // A sampler adds one of these after each step but the last.
};

// `prompts` has the negative one too if there is guidance. The noise is [channels, frames, height, width].
std::unique_ptr<Job> make_job(const Variant& variant, Settings settings, std::vector<Prompt> prompts, GivenNoise noise,
                              const NoteSink& note);

// `prompts` has the request's own and then its changes. The noise is [frames, channels, height, width], and the later
// noise has the steps of all chunks in a row.
std::unique_ptr<Job> make_causal_job(Settings settings, std::vector<Prompt> prompts, GivenNoise noise);

}  // namespace mutoscope::wan
