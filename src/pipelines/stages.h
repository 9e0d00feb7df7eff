#pragma once

#include <functional>

#include "pipelines/job.h"
#include "pipelines/networks.h"

// The three stages of making a video. Each `progress` gets how much is done, in the stage's own units.
namespace mutoscope {

using ProgressSink = std::function<void(double done)>;

bool needs_text_encoder(const Job& job);
// Gives every prompt its embeddings. Progress runs to 1.
void encode_prompts(Networks& networks, Job& job, const ProgressSink& progress);

// One expert's predictions for one job.
class Denoiser {
 public:
  Denoiser(const wan::Transformer& transformer, const Job& job, Expert expert);

  // Progress runs to 1.
  Tensor velocity(const Tensor& latents, float timestep, const ProgressSink& progress) const;

 private:
  const wan::Transformer& transformer_;
  float guidance_;
  Tensor positions_;
  std::vector<wan::Transformer::Text> texts_;
};

struct DenoiseHooks {
  // Called before each step. Says whether the expert's weights have changed.
  std::function<bool(Expert, int64_t step)> bind;
  // Called before each expert's first step.
  std::function<void(WeightSet&)> load;
  ProgressSink progress;  // counts steps
};

// Returns f32 [channels, frames, height, width] on the host.
Tensor denoise(Networks& networks, const Job& job, const DenoiseHooks& hooks);

// `sink` gets f32 [height, width, 3] in 0..1.
void decode_latents(Networks& networks, const Tensor& latents,
                    const std::function<void(int64_t index, const Tensor&)>& sink);

}  // namespace mutoscope
