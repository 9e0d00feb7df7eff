#include "families/h3/networks/sequence.h"

#include <cmath>

namespace mutoscope::h3 {
namespace {

// An axis is centred, and scaled so that a frame's area is the same whatever its shape.
double coordinate_of(int64_t index, const Shape& grid, int axis) {
  constexpr double kSide = 32;
  const auto count = static_cast<double>(grid[axis]);
  const double share = count / std::sqrt(static_cast<double>(grid[1] * grid[2]));
  return kSide * ((1 - share) / 2 + static_cast<double>(index) * share / count);
}

}  // namespace

Sequence::Sequence(int64_t text_tokens, std::span<const Span> vision)
    : text_tokens_(text_tokens), clock_(static_cast<double>(text_tokens)) {
  for (const Span& block : vision) {
    add_tokens(block.start - tokens(), kTextRow);
    add_tokens(block.count, kVideoRow);
  }
  add_tokens(text_tokens - tokens(), kTextRow);
}

void Sequence::add_video(const Shape& grid, ModulationRow row, double delay) {
  runs_.push_back({grid, clock_ + delay});
  add_tokens(element_count(grid), row);
}

void Sequence::add_audio(int64_t length, const Shape& beside, ModulationRow row) {
  runs_.push_back({beside, clock_, length});
  add_tokens(2 * length, row);
}

// The first latent frame of each chunk stands for one frame, and each of the others for kTimeStride.
double Sequence::duration_of(int64_t latent_frames) {
  const int64_t frames = latent_frames * kTimeStride - ceil_div(latent_frames, kChunkLatents) * (kTimeStride - 1);
  return static_cast<double>(frames * kAudioLatentsPerSecond) / kFps;
}

std::vector<Conditioning> Sequence::conditioning() const {
  std::vector<Conditioning> parts{{text_tokens_}};
  for (const Run& run : std::span(runs_).first(runs_.size() - 1)) {
    const bool is_audio = run.audio_length > 0;
    if (parts.size() == 1 || parts.back().is_audio != is_audio) parts.push_back({0, is_audio});
    parts.back().tokens += run.tokens();
  }
  return parts;
}

void Sequence::add_tokens(int64_t count, ModulationRow row) {
  if (count == 0) return;
  if (segments_.empty() || segments_.back().row != row) segments_.push_back({tokens(), tokens(), row});
  segments_.back().stop += count;
}

Sequence::Position Sequence::Run::position_of(int64_t token) const {
  if (audio_length > 0)
    return {start_time + static_cast<double>(token % audio_length), 0,
            coordinate_of(token < audio_length ? 0 : grid[2] - 1, grid, 2)};
  return {start_time + duration_of(token / (grid[1] * grid[2])), coordinate_of(token / grid[2] % grid[1], grid, 1),
          coordinate_of(token % grid[2], grid, 2)};
}

// The angles are rounded to f32, as in diffusers, since that shows at positions in the thousands.
Tensor Sequence::rope(const Ops& ops, const TransformerConfig& config) const {
  const int64_t count = config.rope_frequencies;
  return ops.table({1, tokens(), 1, 3 * count, 2}, [&](std::span<float> table) {
    std::vector<float> frequencies(count);
    for (int64_t i = 0; i < count; ++i)
      frequencies[i] =
          static_cast<float>(std::pow(config.rope_theta, static_cast<double>(-i) / static_cast<double>(count)));
    auto next = table.begin();
    const auto add = [&](const Position& position) {
      for (const double coordinate : position) {
        for (const float frequency : frequencies) {
          *next++ = std::cos(static_cast<float>(coordinate) * frequency);
          *next++ = std::sin(static_cast<float>(coordinate) * frequency);
        }
      }
    };
    for (int64_t token = 0; token < text_tokens_; ++token) add({static_cast<double>(token), 0, 0});
    for (const Run& run : runs_) {
      for (int64_t token = 0; token < run.tokens(); ++token) add(run.position_of(token));
    }
  });
}

}  // namespace mutoscope::h3
