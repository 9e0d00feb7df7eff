#pragma once

#include <span>

// Guidance, in place on the conditional velocity, on the host.
namespace mutoscope {

// Classifier-free guidance.
void guide(std::span<float> conditional, std::span<const float> unconditional, float scale);

// A worse prediction, to move away from by `weight` times the difference.
struct Contrast {
  std::span<const float> velocity;
  double weight;
};

// Guides the predicted clean sample, x - sigma * velocity, and then takes its spread the share `rescale` of the way
// back to the unguided one's (Lin et al. 2024, arXiv:2305.08891).
void guide_clean_sample(std::span<float> conditional, std::span<const Contrast> contrasts, double rescale,
                        std::span<const float> x, double sigma);

}  // namespace mutoscope
