#pragma once

#include <memory>
#include "engine/prompts.h"
#include "families/wan/settings.h"

namespace mutoscope::wan {

// GivenNoise holds the noise from --inputs. Either tensor may be absent.
struct GivenNoise {
  Tensor first;
  Tensor later;  // A sampler adds one of these after each step but the last.
};

// With guidance, `prompts` includes the negative prompt. The noise is [channels, frames, height, width].
std::unique_ptr<Job> make_job(const Variant& variant, Settings settings, std::vector<Prompt> prompts, GivenNoise noise,
                              const NoteSink& note);

// `prompts` has the request's prompt and then its prompt changes. The noise is [frames, channels, height, width], and
// `noise.later` lists the steps of one chunk after another.
std::unique_ptr<Job> make_causal_job(const Variant& variant, Settings settings, std::vector<Prompt> prompts,
                                     GivenNoise noise);

}  // namespace mutoscope::wan
