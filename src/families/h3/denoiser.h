#pragma once

#include <memory>

#include "engine/denoiser.h"
#include "families/h3/encoding.h"
#include "families/h3/networks/transformer.h"
#include "families/h3/settings.h"

namespace mutoscope::h3 {

// The audio has noise levels of its own, but the engine has one schedule. So the sampler carries the audio multiplied
// by this factor. That is an ordinary flow at the video's noise level `sigma`, toward the clean audio times
// `shift_ratio`, and every sampler can follow it.
inline double audio_gain(double sigma, double shift_ratio) { return shift_ratio * (1 - sigma) + sigma; }

// A Context is the part of the packed sequence that sampling leaves as it is. Its tensors are on the host.
struct Context {
  Tensor text;  // These are Qwen's states.
  std::vector<Span> vision_blocks;
  std::vector<EncodedCondition> conditions;
};

// The sample is the video as [channels, frames, height, width], and the audio as [2, length, channels]. The arguments
// must outlive the denoiser.
std::unique_ptr<Denoiser> make_denoiser(Network<Transformer>& network, const Settings& settings,
                                        const Context& context);

}  // namespace mutoscope::h3
