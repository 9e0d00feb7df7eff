#pragma once

#include "engine/t5_prompts.h"
#include "families/wan/settings.h"

namespace mutoscope::wan {

// `prompts` has the negative one too if there is guidance. `noise` is that of --inputs, if any.
std::unique_ptr<Job> make_job(const Variant& variant, Settings settings, std::vector<T5Prompt> prompts, Tensor noise,
                              const NoteSink& note);

// Either may be absent.
struct CausalNoise {
  Tensor first;  // [frames, channels, height, width]
  Tensor fresh;  // [chunks * (steps - 1), chunk's frames, channels, height, width]
};

// `prompts` has the request's own and then its changes.
std::unique_ptr<Job> make_causal_job(Settings settings, std::vector<T5Prompt> prompts, CausalNoise noise);

// Nothing unless it is a job of a Wan with two experts.
std::optional<int64_t> high_noise_steps_of(const Job& job);

}  // namespace mutoscope::wan
