#pragma once

#include <deque>
#include <functional>
#include <span>
#include <string_view>
#include <vector>
#include "core/tensor.h"
#include "sampling/schedule.h"

namespace mutoscope {

// What the model makes of a noisy sample. The spans are valid until its next call.
struct Prediction {
  std::span<const float> velocity;
  std::span<const float> clean;  // x - sigma * velocity
};

// What a sampler works with. The sample is one flat f32 tensor on the host, with all of the job's streams in it.
struct SamplerCall {
  Tensor x;
  const Schedule& schedule;
  const SchedulerConfig& config;
  std::function<Prediction(const Tensor& x, NoiseLevel level)> denoise;
  // Each call gives new standard normal noise, in the sample's shape.
  std::function<Tensor()> draw_noise;
};

// All that a sampler carries from one step to the next. It is plain data, so that it can be saved.
struct SamplerState {
  size_t step = 0;
  std::deque<std::vector<float>> clean;  // The latest predictions of the clean sample, newest first.
  std::vector<float> previous_x;
};

struct Sampler {
  // Moves the sample to the next noise level.
  void advance(const SamplerCall& call, SamplerState& state) const {
    step(call, state);
    ++state.step;
  }

  std::string_view name;        // as in stable-diffusion.cpp
  std::string_view comfy_name;  // empty if it is the same
  void (*step)(const SamplerCall& call, SamplerState& state);
  bool takes_eta = false;
};

std::span<const Sampler> samplers();
// The name must be one of theirs.
const Sampler& sampler_named(std::string_view name);

}  // namespace mutoscope
