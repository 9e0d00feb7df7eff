#include "families/ltx2/length.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "families/ltx2/networks/duration_head.h"
#include "families/ltx2/versions.h"
#include "mutoscope/error.h"
#include "settings/table.h"

namespace mutoscope::ltx2 {
namespace {

constexpr double kShortestSeconds = 1;
constexpr double kLongestSeconds = 20;

Network<DurationHead>& head_of(Networks& networks) { return networks.get<DurationHead>("duration_head"); }

// The video must reach its last keyframe, and an end image needs a latent frame of its own.
int64_t frames_for_keyframes(const Request& request, int64_t stride) {
  int64_t last = request.end_image.empty() ? 0 : 1;
  for (const Keyframe& keyframe : request.keyframes) last = std::max(last, std::min(keyframe.frame, kMostFrames));
  return round_up(last, stride) + 1;
}

// The count goes down to 1 + a multiple of `stride`, or up if that would be under the shortest length. Ties round to
// even, as Python's do.
int64_t frames_lasting(double seconds, double fps, int64_t stride) {
  const auto frames_in = [fps](double time) { return std::max<int64_t>(std::llrint(time * fps), 1); };
  const int64_t wanted = frames_in(std::clamp(seconds, kShortestSeconds, kLongestSeconds));
  const int64_t below = (wanted - 1) / stride * stride + 1;
  return below < frames_in(kShortestSeconds) ? below + stride : below;
}

}  // namespace

// Upstream never asks the head when a sound or a reference video leads the video, since the prompt can't tell their
// length.
bool leaves_length_to_head(const Request& request, const Inputs& inputs, const ModelFolder& model) {
  return !request.frames && request.init_video.empty() && request.extend.empty() && request.audio.empty() &&
         request.ref_videos.empty() && !inputs.contains("noise") && !inputs.contains("audio_noise") &&
         model.has("duration_head") && is_2_5(model);
}

int64_t assumed_frames(const Request& request, const TransformerConfig& config) {
  return std::max(*defaults_for(false, request).frames, frames_for_keyframes(request, config.strides[0]));
}

void plan_duration_head(Planner& planner, const PerModality<Tensor>& text, int64_t host_bytes) {
  Network<DurationHead>& head = head_of(planner.networks());
  head.model.log_seconds(text);
  planner.record(head, planner.take_work(), host_bytes);
}

int64_t predicted_frames(Networks& networks, const PerModality<Tensor>& text, const Settings& settings,
                         const NoteSink& note) {
  Network<DurationHead>& head = head_of(networks);
  const float log_seconds = head.model.log_seconds(text).floats()[0];
  head.weights.release();
  if (!std::isfinite(log_seconds))
    throw RunError(message("the duration head gave NaN or infinity. Its weights may be damaged. Give {frames}"));
  const double seconds = std::exp(std::min(log_seconds, 10.0F));
  const int64_t stride = settings.transformer.strides[0];
  const int64_t lasting = networks.ranks().agree(frames_lasting(seconds, *settings.request.fps, stride));
  const int64_t frames = std::max(lasting, frames_for_keyframes(settings.request, stride));
  note(message("the duration head predicts ", std::round(seconds * 100) / 100, " s, and the video gets ", frames,
               frames > lasting ? " frames to reach its last keyframe" : " frames", ". {frames} overrides that"));
  return frames;
}

}  // namespace mutoscope::ltx2
