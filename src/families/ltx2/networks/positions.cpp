#include "families/ltx2/networks/positions.h"

#include <algorithm>
#include <functional>

namespace mutoscope::ltx2 {
namespace {

// A token's position is midway between its edges. The arithmetic is f32, as in the reference implementations.
std::vector<float> midpoints(int64_t count, const std::function<float(int64_t)>& edge, float range) {
  std::vector<float> positions(count);
  for (int64_t i = 0; i < count; ++i) positions[i] = (edge(i) + edge(i + 1)) / 2 / range;
  return positions;
}

}  // namespace

Positions::Positions(const Ops& ops, const Ranks& ranks, const TransformerConfig& config, const Shape& grid,
                     bool keyframe, int64_t audio_tokens, double fps) {
  // The VAEs are causal, so the first token of each modality stands for a single frame.
  const auto frame_at = [&](int64_t token, int64_t stride) {
    return static_cast<float>(std::max<int64_t>((token - 1) * stride + config.causal_offset, 0));
  };
  const auto video_second = [&](int64_t token) { return frame_at(token, config.strides[0]) / static_cast<float>(fps); };
  const auto audio_second = [&](int64_t token) {
    return frame_at(token, config.mel_stride) * static_cast<float>(config.hop) / static_cast<float>(config.sample_rate);
  };
  const auto pixel = [&](int64_t token) { return static_cast<float>(token * config.strides[1]); };
  const auto video_times = [&](float range) {
    std::vector<float> times = midpoints(grid[0], video_second, range);
    const auto keyframe_second = [&](int64_t edge) {
      return static_cast<float>((grid[0] - 2) * config.strides[0] + 1 + edge) / static_cast<float>(fps);
    };
    if (keyframe) times.push_back(midpoints(1, keyframe_second, range)[0]);
    return times;
  };
  const Shape tokens{grid[0] + (keyframe ? 1 : 0), grid[1], grid[2]};
  const SequenceSplit split(ranks, element_count(tokens));
  const auto& [video, audio] = config.streams;

  own[kVideo] = {ops,
                 tokens,
                 {video_times(video.seconds), midpoints(grid[1], pixel, config.pixels[0]),
                  midpoints(grid[2], pixel, config.pixels[1])},
                 video.heads.width(),
                 video.heads.count,
                 config.theta,
                 split};
  own[kAudio] = {ops,
                 {audio_tokens},
                 {midpoints(audio_tokens, audio_second, audio.seconds)},
                 audio.heads.width(),
                 audio.heads.count,
                 config.theta};
  // Cross-modal attention has the audio's width, but the video's tokens are rotated with the video's head count.
  const float seconds = std::max(video.seconds, audio.seconds);
  shared[kVideo] = {ops, tokens, {video_times(seconds)}, audio.heads.width(), video.heads.count, config.theta, split};
  shared[kAudio] = {ops,
                    {audio_tokens},
                    {midpoints(audio_tokens, audio_second, seconds)},
                    audio.heads.width(),
                    audio.heads.count,
                    config.theta};
}

}  // namespace mutoscope::ltx2
