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

// The VAEs are causal, so the first token of each modality stands for a single frame.
float frame_at(const TransformerConfig& config, int64_t token, int64_t stride) {
  return static_cast<float>(std::max<int64_t>((token - 1) * stride + config.causal_offset, 0));
}

// The runs have all three axes. Their time reaches the end of its range after `seconds`.
std::vector<Rotation::Run> video_runs(const TransformerConfig& config, const VideoTokens& tokens, float fps,
                                      float seconds) {
  const auto run_of = [&](const Shape& grid, int64_t downscale) {
    const auto second = [&](int64_t token) { return frame_at(config, token, config.strides[0]) / fps; };
    const auto pixel = [&](int64_t token) { return static_cast<float>(token * config.strides[1] * downscale); };
    return Rotation::Run{grid,
                         {midpoints(grid[0], second, seconds), midpoints(grid[1], pixel, config.pixels[0]),
                          midpoints(grid[2], pixel, config.pixels[1])}};
  };
  std::vector<Rotation::Run> runs;
  runs.reserve(tokens.references.size() + 1);
  for (const auto& [grid, downscale] : tokens.references) runs.push_back(run_of(grid, downscale));
  Rotation::Run& video = runs.emplace_back(run_of(tokens.grid, 1));
  for (const VideoTokens::Appended& keyframe : tokens.keyframes) {
    // A picture spans one frame. Each latent frame of a clip spans a whole stride, even the first.
    const int64_t stride = keyframe.latent_frames == 1 ? 1 : config.strides[0];
    const auto second = [&](int64_t token) { return static_cast<float>(keyframe.frame + token * stride) / fps; };
    std::ranges::copy(midpoints(keyframe.latent_frames, second, seconds), std::back_inserter(video.axes[0]));
    video.grid[0] += keyframe.latent_frames;
  }
  return runs;
}

std::vector<Rotation::Run> audio_runs(const TransformerConfig& config, int64_t tokens, float seconds) {
  const auto second = [&](int64_t token) {
    return frame_at(config, token, config.mel_stride) * static_cast<float>(config.hop) /
           static_cast<float>(config.sample_rate);
  };
  return {{.grid = {tokens}, .axes = {midpoints(tokens, second, seconds)}}};
}

}  // namespace

Span VideoTokens::video() const {
  int64_t start = 0;
  for (const Reference& reference : references) start += element_count(reference.grid);
  return {start, element_count(grid)};
}

int64_t VideoTokens::count() const {
  int64_t total = video().stop();
  for (const Appended& keyframe : keyframes) total += keyframe.latent_frames * frame_tokens();
  return total;
}

Positions::Positions(const Ops& ops, const Ranks& ranks, const TransformerConfig& config, const VideoTokens& tokens,
                     int64_t audio_tokens, double fps)
    : first_frame{tokens.video().start, tokens.frame_tokens()} {
  const SequenceSplit split(ranks, tokens.count());
  const auto& [video, audio] = config.streams;
  own[kVideo] = {ops,
                 video_runs(config, tokens, static_cast<float>(fps), video.seconds),
                 video.heads.width(),
                 video.heads.count,
                 config.theta,
                 split};
  own[kAudio] = {ops, audio_runs(config, audio_tokens, audio.seconds), audio.heads.width(), audio.heads.count,
                 config.theta};

  // Cross-modal attention has the audio's width, but the video's tokens are rotated with the video's head count.
  const float seconds = std::max(video.seconds, audio.seconds);
  std::vector<Rotation::Run> times = video_runs(config, tokens, static_cast<float>(fps), seconds);
  for (Rotation::Run& run : times) run.axes.resize(1);
  shared[kVideo] = {ops, times, audio.heads.width(), video.heads.count, config.theta, split};
  shared[kAudio] = {ops, audio_runs(config, audio_tokens, seconds), audio.heads.width(), audio.heads.count,
                    config.theta};
}

}  // namespace mutoscope::ltx2
