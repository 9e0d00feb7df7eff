#include "families/h3/encoding.h"

#include <algorithm>
#include <cmath>

#include "core/noise.h"
#include "families/h3/networks/audio_vae.h"
#include "families/h3/networks/tiles.h"
#include "families/h3/networks/vae_encoder.h"

namespace mutoscope::h3 {
namespace {

// The posterior's noise is the same for every condition and every job.
constexpr uint64_t kPosteriorSeed = 42;

Network<VaeEncoder>& video_encoder_of(Networks& networks) { return networks.get<VaeEncoder>("vae_encoder", "vae"); }
Network<AudioEncoder>& audio_encoder_of(Networks& networks) {
  return networks.get<AudioEncoder>("audio_vae_encoder", "audio_vae");
}

bool has_frames(const Condition& condition) { return !condition.frames.empty(); }
bool has_audio(const Condition& condition) { return static_cast<bool>(condition.samples); }

// A video is cut to whole chunks and a tail, and its last frame fills up the tail's chunk. An image is one chunk.
std::vector<std::vector<Tensor>> chunks_of(const std::vector<Tensor>& frames) {
  if (frames.size() == 1) return {frames};
  const int64_t whole_chunks = std::max<int64_t>((std::ssize(frames) - kTailFrames) / kChunkFrames, 1);
  const int64_t kept = std::min(whole_chunks * kChunkFrames + kTailFrames, std::ssize(frames));
  std::vector<std::vector<Tensor>> chunks(ceil_div(kept, kChunkFrames));
  for (int64_t i = 0; i < std::ssize(chunks) * kChunkFrames; ++i)
    chunks[i / kChunkFrames].push_back(frames[std::min(i, kept - 1)]);
  return chunks;
}

Shape latent_grid_of(const std::vector<Tensor>& frames) {
  const int64_t count = frames.size() == 1 ? 1 : (std::ssize(chunks_of(frames)) - 1) * kChunkLatents + kTailLatents;
  return {count, frames[0].size(0) / kSpaceStride, frames[0].size(1) / kSpaceStride};
}

// `moments` is [frames, height, width, 2 * channels]. The sample is rounded to f16, as upstream's is.
Tensor sample_of(const Tensor& moments) {
  const int64_t channels = moments.size(3) / 2;
  const Tensor noise = Noise(kPosteriorSeed).normal({channels, moments.size(0), moments.size(1), moments.size(2)});
  Tensor sample = convert(noise.permute({1, 2, 3, 0}), DType::f32);
  const std::span<const float> all = moments.floats();
  for (int64_t index = 0; float& value : sample.floats()) {
    const int64_t at = index / channels * 2 * channels + index % channels;
    value = round_to(DType::f16, all[at] + std::exp(std::clamp(all[at + channels], -30.0F, 20.0F) / 2) * value);
    ++index;
  }
  return sample;
}

Tensor encode_frames(const std::vector<Tensor>& frames, const VaeEncoder& encoder) {
  const Shape grid = latent_grid_of(frames);
  Tensor moments;
  for (int64_t first = 0; const std::vector<Tensor>& chunk : chunks_of(frames)) {
    const Tensor own = stitched(grid[1], grid[2], 1, [&](Span rows) {
      std::vector<Tensor> tiles;
      for (const Span& columns : tiles_along(grid[2])) tiles.push_back(encoder.encode_tile(chunk, rows, columns));
      return tiles;
    });
    if (!moments) moments = Tensor::empty({grid[0], grid[1], grid[2], own.size(3)});
    const int64_t count = std::min(own.size(0), grid[0] - first);
    copy_elements(own.slice(0, 0, count), moments.slice(0, first, first + count));
    first += count;
  }
  return convert(encoder.scale().to_sampler(sample_of(moments)).permute({3, 0, 1, 2}), DType::f32);
}

Tensor checked(Tensor latents, std::string_view encoder) {
  if (!all_finite(latents))
    throw RunError(concat("the ", encoder, "'s encoder gave NaN or infinity. Its weights may be damaged"));
  return latents;
}

}  // namespace

std::vector<EncodedCondition> encode(const std::vector<Condition>& conditions, Networks& networks, const Hooks& hooks) {
  std::vector<EncodedCondition> encoded;
  if (std::ranges::any_of(conditions, has_frames)) hooks.load(video_encoder_of(networks));
  for (const Condition& condition : conditions) {
    EncodedCondition& own = encoded.emplace_back(condition.kind);
    if (has_frames(condition))
      own.video = checked(encode_frames(condition.frames, video_encoder_of(networks).model), "VAE");
  }
  if (std::ranges::any_of(conditions, has_audio)) hooks.load(audio_encoder_of(networks));
  for (size_t i = 0; i < conditions.size(); ++i) {
    if (has_audio(conditions[i]))
      encoded[i].audio = checked(audio_encoder_of(networks).model.encode(conditions[i].samples), "audio VAE");
  }
  networks.ops().backend().trim();
  return encoded;
}

// All of a condition's tiles cost the same, so only one is traced.
std::vector<EncodedCondition> plan_encoding(const std::vector<Condition>& conditions, Planner& planner,
                                            int64_t host_bytes) {
  Networks& networks = planner.networks();
  std::vector<EncodedCondition> encoded;
  Work work;
  int64_t moments_bytes = 0;
  for (const Condition& condition : conditions) {
    EncodedCondition& own = encoded.emplace_back(condition.kind);
    if (!has_frames(condition)) continue;
    const Shape grid = latent_grid_of(condition.frames);
    const std::vector<std::vector<Tensor>> chunks = chunks_of(condition.frames);
    const std::vector<Tensor> frames(chunks[0].size(), Tensor::placeholder(condition.frames[0].shape(), DType::u8));
    const std::vector<Span> rows = tiles_along(grid[1]);
    const std::vector<Span> columns = tiles_along(grid[2]);
    video_encoder_of(networks).weights.load(Planner::ignore);
    const int64_t channels = video_encoder_of(networks).model.encode_tile(frames, rows[0], columns[0]).size(3) / 2;
    work += planner.take_work() * static_cast<double>(chunks.size() * rows.size() * columns.size());
    own.video = Tensor::placeholder({channels, grid[0], grid[1], grid[2]});
    moments_bytes += 6 * own.video.bytes();  // These are the moments, the noise and the sample's copies.
  }
  if (work.flops > 0) planner.record(video_encoder_of(networks), work, host_bytes + moments_bytes);

  if (std::ranges::none_of(conditions, has_audio)) return encoded;
  audio_encoder_of(networks).weights.load(Planner::ignore);
  for (size_t i = 0; i < conditions.size(); ++i) {
    if (has_audio(conditions[i]))
      encoded[i].audio = audio_encoder_of(networks).model.encode(Tensor::placeholder(conditions[i].samples.shape()));
  }
  planner.record(audio_encoder_of(networks), planner.take_work(), host_bytes + moments_bytes);
  return encoded;
}

}  // namespace mutoscope::h3
