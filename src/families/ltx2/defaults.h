#pragma once

#include <array>

#include "mutoscope/request.h"

// These are the settings that upstream (Lightricks) runs LTX-2.3 and LTX-2.5 with.
namespace mutoscope::ltx2 {

constexpr double kDefaultFps = 24;
// The model's training frames were compressed with this CRF.
constexpr int64_t trained_crf(bool is_2_5) { return is_2_5 ? 18 : 33; }
// The distilled model was trained for these levels. The last three are the second stage's.
constexpr std::array kDistilledSigmas{1.0, 0.99375, 0.9875, 0.98125, 0.975, 0.909375, 0.725, 0.421875};
constexpr int64_t kDistilledSteps = std::ssize(kDistilledSigmas);

// This prompt is quoted from ltx_pipelines/utils/constants.py in Lightricks/LTX-2.
constexpr const char* kNegativePrompt =
    "has_subtitles, has_blurbox, transition from black, transition to black, speech_ending_short, blurry, "
    "out of focus, overexposed, underexposed, low contrast, washed out colors, excessive noise, grainy texture, "
    "poor lighting, flickering, motion blur, distorted proportions, unnatural skin tones, deformed facial features, "
    "asymmetrical face, missing facial features, extra limbs, disfigured hands, wrong hand count, "
    "artifacts around text, inconsistent perspective, camera shake, incorrect depth of field, background too sharp, "
    "background clutter, distracting reflections, harsh shadows, inconsistent lighting direction, color banding, "
    "cartoonish rendering, 3D CGI look, unrealistic materials, uncanny valley effect, incorrect ethnicity, "
    "wrong gender, exaggerated expressions, wrong gaze direction, mismatched lip sync, silent or muted audio, "
    "distorted voice, robotic voice, echo, background noise, off-sync audio, incorrect dialogue, added dialogue, "
    "repetitive speech, jittery movement, awkward pauses, incorrect timing, unnatural transitions, "
    "inconsistent framing, tilted camera, flat lighting, inconsistent tone, cinematic oversaturation, "
    "stylized filters, or AI artifacts.";

// A diffusers folder doesn't record these defaults.
inline Request defaults_for(bool distilled, const Request& asked) {
  Request defaults{.width = 768, .height = 512, .frames = 121, .fps = kDefaultFps};
  defaults.steps = distilled ? kDistilledSteps : 30;
  // A cfg_scale of 1 or less turns off every other kind of guidance too, by default.
  const bool guided = !distilled && asked.cfg_scale.value_or(3) > 1;
  defaults.cfg_scale = guided ? 3 : 1;
  defaults.audio_cfg_scale = guided ? 7 : 1;
  defaults.stg_scale = guided ? 1 : 0;
  defaults.modality_scale = guided ? 3 : 1;
  defaults.guidance_rescale = guided ? 0.7 : 0;
  return defaults;
}

}  // namespace mutoscope::ltx2
