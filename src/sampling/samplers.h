#pragma once

#include <deque>
#include <functional>
#include <span>
#include <string_view>
#include <vector>
#include "core/tensor.h"
#include "sampling/schedule.h"

namespace mutoscope {

// A Prediction is the model's output for a noisy sample. The spans are valid until the model's next call.
struct Prediction {
  std::span<const float> velocity;
  std::span<const float> clean;  // x - sigma * velocity
};

// A SamplerCall holds a sampler's inputs. The sample `x` is one flat f32 tensor on the host, with all of the job's
// streams in it.
struct SamplerCall {
  Tensor x;
  const Schedule& schedule;
  const SchedulerConfig& config;
  std::function<Prediction(const Tensor& x, NoiseLevel level)> denoise;
  // Each call gives new standard normal noise, in the sample's shape.
  std::function<Tensor()> draw_noise;
};

// SamplerState is all that a sampler carries from one step to the next. Its tensors have the sample's shape. A sampler
// replaces them and never writes to them, so a saved state can share them.
struct SamplerState {
  size_t step = 0;
  std::deque<Tensor> clean;  // `clean` holds the latest predictions of the clean sample, newest first.
  Tensor previous_x;
};

struct Sampler {
  // `advance` moves the sample to the next noise level.
  void advance(const SamplerCall& call, SamplerState& state) const {
    step(call, state);
    ++state.step;
  }

  std::string_view name;        // `name` is spelled as in stable-diffusion.cpp.
  std::string_view comfy_name;  // `comfy_name` is empty if ComfyUI uses the same name.
  void (*step)(const SamplerCall& call, SamplerState& state);
  bool takes_eta = false;
};

std::span<const Sampler> samplers();
// `name` must belong to one of `samplers()`.
const Sampler& sampler_named(std::string_view name);

}  // namespace mutoscope
