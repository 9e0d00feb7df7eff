#include "families/ltx2/token_layout.h"

#include <algorithm>

#include "formats/disk_tensor.h"

namespace mutoscope::ltx2 {
namespace {

Shape grid_of(const Shape& latents) { return {latents.begin() + 1, latents.end()}; }

bool is_reference(const Condition& condition) { return condition.kind == Condition::Kind::reference; }

}  // namespace

Tensor video_as_tokens(const Tensor& latents) {
  const Tensor video = convert(latents.permute({1, 2, 3, 0}), DType::f32);
  drop_pages(latents);
  return video.reshape({video.row_count(), video.size(3)});
}

Tensor audio_as_tokens(const Tensor& latents) { return convert(latents.permute({1, 0, 2}), DType::f32).flatten(1); }

TokenLayout::TokenLayout(Shape video, Shape audio, Conditions conditions)
    : video_(std::move(video)), audio_(std::move(audio)), conditions_(std::move(conditions)) {
  std::ranges::stable_partition(conditions_.video, is_reference);
  tokens_.grid = grid_of(video_);
  for (const Condition& condition : conditions_.video) {
    if (is_reference(condition)) {
      place(condition, tokens_.video().start);
      tokens_.references.push_back({grid_of(condition.latents.shape()), condition.downscale});
    } else if (condition.frame == 0) {
      place(condition, tokens_.video().start);
    } else {
      place(condition, tokens_.count());
      tokens_.keyframes.push_back({condition.frame, condition.latents.size(1)});
    }
  }
  if (conditions_.audio) held_[kAudio].push_back({{0, conditions_.audio.size(1)}, 1});
}

void TokenLayout::place(const Condition& condition, int64_t start) {
  held_[kVideo].push_back({{start, condition.latents.count() / video_[0]}, condition.strength});
}

Streams TokenLayout::placeholders() const {
  return {Tensor::placeholder({tokens_.count(), video_[0]}), Tensor::placeholder({audio_[1], audio_[0] * audio_[2]})};
}

std::vector<KnownLatents> TokenLayout::known() const {
  const Streams streams = placeholders();
  std::vector known{KnownLatents(streams[kVideo].shape()), KnownLatents(streams[kAudio].shape())};
  for (size_t i = 0; const Condition& condition : conditions_.video)
    known[kVideo].set(0, held_[kVideo][i++].tokens.start, video_as_tokens(condition.latents), condition.strength);
  if (conditions_.audio) known[kAudio].set(0, 0, audio_as_tokens(conditions_.audio));
  return known;
}

Latents TokenLayout::latents_of(const Streams& x) const {
  const Span own = tokens_.video();
  return {x[kVideo].slice(0, own.start, own.stop()).unflatten(0, tokens_.grid).permute({3, 0, 1, 2}),
          x[kAudio].unflatten(1, {audio_[0], audio_[2]}).permute({1, 0, 2})};
}

Tensor TokenLayout::noised_video(const Tensor& noise, float sigma, const Tensor& clean) const {
  const Span own = tokens_.video();
  Tensor x = Tensor::zeros(noise.shape());
  if (clean) copy_elements(clean, x.slice(0, own.start, own.stop()));
  std::vector<float> levels(x.size(0), sigma);
  for (size_t i = 0; const Condition& condition : conditions_.video) {
    const Span span = held_[kVideo][i++].tokens;
    copy_elements(video_as_tokens(condition.latents), x.slice(0, span.start, span.stop()));
    std::fill_n(levels.begin() + span.start, span.count, (1 - condition.strength) * sigma);
  }
  for (int64_t token = 0; token < x.size(0); ++token) {
    const std::span<float> row = x[token].floats();
    std::ranges::transform(
        row, noise[(token + x.size(0) - own.start) % x.size(0)].floats(), row.begin(),
        [level = levels[token]](float value, float added) { return level * added + (1 - level) * value; });
  }
  return x;
}

}  // namespace mutoscope::ltx2
