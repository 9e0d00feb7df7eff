#include "families/magi/coding.h"

#include "engine/planner.h"
#include "families/magi/networks/tiles.h"
#include "families/magi/networks/vae.h"
#include "formats/disk_tensor.h"

namespace mutoscope::magi {
namespace {

Network<VaeEncoder>& encoder_network(Networks& networks) { return networks.get<VaeEncoder>("vae_encoder", "vae"); }

class MagiDecoding final : public Decoding {
 public:
  MagiDecoding(const Coding& coding, const Latents& latents)
      : coding_(coding),
        shape_(latents.video.shape()),
        chunking_(latents.chunking),
        is_running_(latents.video.is_placeholder()) {
    if (!latents.is_chunked()) chunking_ = {shape_[1], shape_[1]};
  }

  VideoFormat format(double fps) const override {
    return {shape_[3] * kSpaceStride, shape_[2] * kSpaceStride, coding_.frames_of(shape_[1], chunking_), fps};
  }

  void plan(Planner& planner) override {
    auto& network = planner.networks().get<VaeDecoder>("vae");
    network.weights.load(Planner::ignore);
    const int64_t traced = std::min({coding_.tile_frames, chunking_.later, shape_[1]});
    decode(network.model, Tensor::placeholder(shape_).slice(1, 0, traced), nullptr);
    const Work work = planner.take_work() * (static_cast<double>(shape_[1]) / static_cast<double>(traced));
    // A row of tiles waits to be blended into the frames. A running job also holds the rest of the chunk.
    const int64_t frames = (2 * traced + (is_running_ ? chunking_.later : traced)) * kTimeStride;
    planner.record(
        network, work,
        frames * f32_bytes({format(1).height, format(1).width, 3}) + (is_running_ ? 0 : resident_bytes(shape_)));
  }

  // Upstream decodes each chunk separately.
  void decode_frames(Networks& networks, const Latents& latents, const Hooks& hooks, const std::string& /*output*/,
                     const FrameSink& sink) const override {
    const ChunkDecoder decode_chunk = start_chunks(networks, hooks);
    for (int64_t first = 0, end = chunking_.first; first < shape_[1];
         first = std::exchange(end, end + chunking_.later)) {
      decode_chunk(latents.video.slice(1, first, std::min(end, shape_[1])), sink);
    }
  }

  ChunkDecoder start_chunks(Networks& networks, const Hooks& hooks) const override {
    auto& network = networks.get<VaeDecoder>("vae");
    hooks.load(network);
    return [this, &network](const Tensor& latents, const FrameSink& sink) { decode(network.model, latents, sink); };
  }

 private:
  void decode(const VaeDecoder& decoder, const Tensor& latents, const FrameSink& sink) const {
    for (int64_t first = 0; first < latents.size(1); first += coding_.tile_frames) {
      const Tensor part = latents.slice(1, first, std::min(first + coding_.tile_frames, latents.size(1)));
      const Tensor unscaled = convert(part.permute({1, 2, 3, 0}), DType::f32);
      if (!unscaled.is_placeholder())
        std::ranges::for_each(unscaled.floats(), [this](float& value) { value /= coding_.scale; });
      const Tensor frames = decode_tiles(unscaled, std::cref(decoder));
      for (int64_t i = 0; sink && i < frames.size(0); ++i) sink(frames[i]);
    }
  }

  Coding coding_;
  Shape shape_;
  Chunking chunking_;
  bool is_running_;  // The latents come from a running job, not from a file.
};

// The encoder's tiles don't overlap in time, so a clip is read one tile's frames at a time.
class MagiEncoding final : public Encoding {
 public:
  MagiEncoding(const Coding& coding, Shape latents) : coding_(coding), shape_(std::move(latents)) {}

  void plan(Planner& planner, int64_t host_bytes) override {
    const int64_t count = std::min(coding_.tile_frames, shape_[1]);
    const Tensor frames = Tensor::placeholder(pixels_of(count));
    encoder_of(planner.networks()).weights.load(Planner::ignore);
    magi::encode(frames, coding_, planner.networks());
    const double tiles = static_cast<double>(shape_[1]) / static_cast<double>(count);
    planner.record(encoder_of(planner.networks()), planner.take_work() * tiles, host_bytes + frames.bytes());
  }

  void encode(Networks& networks, const FrameSource& frames, const Tensor& latents, const std::string& /*output*/,
              const ProgressSink& progress) const override {
    for (int64_t first = 0; first < shape_[1]; first += coding_.tile_frames) {
      const int64_t count = std::min(coding_.tile_frames, shape_[1] - first);
      const Tensor pixels = Tensor::empty(pixels_of(count));
      for (int64_t i = 0; i < pixels.size(0); ++i) copy_elements(frames(first * kTimeStride + i), pixels[i]);
      const Tensor encoded = magi::encode(pixels, coding_, networks);
      check_encoded(encoded);
      copy_in_pieces(encoded, latents.slice(1, first, first + count), 1);
      progress(static_cast<double>(first + count) / static_cast<double>(shape_[1]));
    }
    release_encoder(encoder_of(networks));
  }

 private:
  Shape pixels_of(int64_t latent_frames) const {
    return {latent_frames * kTimeStride, shape_[2] * kSpaceStride, shape_[3] * kSpaceStride, 3};
  }

  Coding coding_;
  Shape shape_;
};

}  // namespace

int64_t latent_frames_of(int64_t frames, const Coding& coding) {
  const int64_t tile = coding.tile_frames * kTimeStride;
  const int64_t rest = frames % tile;
  return frames / tile * coding.tile_frames + (rest == 0 ? 0 : std::max<int64_t>(rest / kTimeStride, 1));
}

Tensor encode(const Tensor& frames, const Coding& coding, Networks& networks) {
  const VaeEncoder& encoder = encoder_network(networks).model;
  const int64_t tile = coding.tile_frames * kTimeStride;
  Tensor latents;
  for (int64_t first = 0; first < frames.size(0); first += tile) {
    const Tensor part =
        encode_tiles(frames.slice(0, first, std::min(first + tile, frames.size(0))), std::cref(encoder));
    const Shape shape{part.size(3), latent_frames_of(frames.size(0), coding), part.size(1), part.size(2)};
    if (!latents) latents = part.is_placeholder() ? Tensor::placeholder(shape) : Tensor::empty(shape);
    if (part.is_placeholder()) continue;
    for (float& value : part.floats()) value *= coding.scale;
    copy_elements(part.permute({3, 0, 1, 2}),
                  latents.slice(1, first / kTimeStride, first / kTimeStride + part.size(0)));
  }
  return latents;
}

AnyNetwork& encoder_of(Networks& networks) { return encoder_network(networks); }

std::unique_ptr<Encoding> make_encoding(const Coding& coding, const Shape& latents) {
  return std::make_unique<MagiEncoding>(coding, latents);
}

std::unique_ptr<Decoding> make_decoding(const Coding& coding, const Latents& latents) {
  return std::make_unique<MagiDecoding>(coding, latents);
}

}  // namespace mutoscope::magi
