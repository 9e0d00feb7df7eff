#include "families/h3/encoding.h"

#include <algorithm>
#include <cmath>

#include "core/noise.h"
#include "families/h3/networks/audio_vae.h"
#include "families/h3/networks/tiles.h"
#include "families/h3/networks/vae_encoder.h"
#include "families/h3/parts.h"
#include "formats/disk_tensor.h"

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

// The result is [frames, height, width, 2 * channels], in latents.
Tensor moments_of(const std::vector<Tensor>& chunk, const VaeEncoder& encoder) {
  const auto [height, width] = std::pair(chunk[0].size(0) / kSpaceStride, chunk[0].size(1) / kSpaceStride);
  return stitched(height, width, 1, [&](Span rows) {
    std::vector<Tensor> tiles;
    for (const Span& columns : tiles_along(width)) tiles.push_back(encoder.encode_tile(chunk, rows, columns));
    return tiles;
  });
}

// All of a clip's tiles cost the same, so only one is traced. The result is the work of one chunk, and its channels.
std::pair<Work, int64_t> trace_chunk(Planner& planner, int64_t frames, int64_t height, int64_t width) {
  const Tensor frame = Tensor::placeholder({height * kSpaceStride, width * kSpaceStride, 3}, DType::u8);
  const std::vector<Span> rows = tiles_along(height);
  const std::vector<Span> columns = tiles_along(width);
  auto& encoder = video_encoder_of(planner.networks());
  encoder.weights.load(Planner::ignore);
  const int64_t channels = encoder.model.encode_tile(std::vector(frames, frame), rows[0], columns[0]).size(3) / 2;
  return {planner.take_work() * static_cast<double>(rows.size() * columns.size()), channels};
}

Tensor encode_frames(const std::vector<Tensor>& frames, const VaeEncoder& encoder) {
  const Shape grid = latent_grid_of(frames);
  Tensor moments;
  for (int64_t first = 0; const std::vector<Tensor>& chunk : chunks_of(frames)) {
    const Tensor own = moments_of(chunk, encoder);
    if (!moments) moments = Tensor::empty({grid[0], grid[1], grid[2], own.size(3)});
    const int64_t count = std::min(own.size(0), grid[0] - first);
    copy_elements(own.slice(0, 0, count), moments.slice(0, first, first + count));
    first += count;
  }
  return convert(encoder.scale().to_sampler(sample_of(moments)).permute({3, 0, 1, 2}), DType::f32);
}

// The encoder takes a clip chunk by chunk, and the last frame fills up the tail's chunk.
class ChunkedEncoding final : public Encoding {
 public:
  explicit ChunkedEncoding(Shape latents) : shape_(std::move(latents)) {}

  void plan(Planner& planner, int64_t host_bytes) override {
    const Work work = trace_chunk(planner, kChunkFrames, shape_[2], shape_[3]).first;
    const int64_t frame_bytes = shape_[2] * shape_[3] * kSpaceStride * kSpaceStride * 3;
    planner.record(
        video_encoder_of(planner.networks()), work * static_cast<double>(ceil_div(shape_[1], kChunkLatents)),
        host_bytes + kChunkFrames * frame_bytes + 6 * f32_bytes({shape_[0], kChunkLatents, shape_[2], shape_[3]}));
  }

  void encode(Networks& networks, const FrameSource& frames, const Tensor& latents, const std::string& /*output*/,
              const ProgressSink& progress) const override {
    auto& encoder = video_encoder_of(networks);
    const int64_t last = shape_[1] / kChunkLatents * kChunkFrames + kTailFrames - 1;
    for (int64_t first = 0; first < shape_[1]; first += kChunkLatents) {
      std::vector<Tensor> chunk(kChunkFrames);
      for (int64_t i = 0; i < kChunkFrames; ++i)
        chunk[i] = levels_of_values(frames(std::min(first / kChunkLatents * kChunkFrames + i, last)));
      const int64_t count = std::min(kChunkLatents, shape_[1] - first);
      const Tensor mean = moments_of(chunk, encoder.model).slice(0, 0, count).slice(3, 0, shape_[0]);
      const Tensor scaled = encoder.model.scale().to_sampler(convert(mean, DType::f32));
      check_encoded(scaled);
      copy_in_pieces(scaled.permute({3, 0, 1, 2}), latents.slice(1, first, first + count), 1);
      progress(static_cast<double>(first + count) / static_cast<double>(shape_[1]));
    }
    release_encoder(encoder);
  }

 private:
  Shape shape_;
};

Tensor checked(Tensor latents, std::string_view encoder) {
  check_encoded(latents, encoder);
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

Codecs codecs_of(const ModelFolder& model) {
  return {.encoder = [](const Shape& latents) { return std::make_unique<ChunkedEncoding>(latents); },
          .space_stride = kSpaceStride,
          .sample_rate = [&model] { return config_of<AudioVaeConfig>(model, "audio_vae").sample_rate; },
          .audio_encoder = audio_encoder_of,
          .encode_audio =
              [](Networks& networks, const Tensor& samples) {
                return audio_encoder_of(networks).model.encode(samples).permute({2, 1, 0});
              }};
}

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
    const auto [chunk_work, channels] = trace_chunk(planner, std::ssize(chunks[0]), grid[1], grid[2]);
    work += chunk_work * static_cast<double>(chunks.size());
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
