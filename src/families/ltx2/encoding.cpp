#include "families/ltx2/encoding.h"

#include <algorithm>

#include "engine/tiled_codec.h"
#include "families/ltx2/networks/audio_vae.h"
#include "families/ltx2/networks/vae_encoder.h"
#include "formats/disk_tensor.h"
#include "layers/mel_spectrogram.h"

namespace mutoscope::ltx2 {
namespace {

constexpr int64_t kAudioTokensAtOnce = 256;
constexpr float kQuietestMagnitude = 1e-5F;

// The middle block reaches far and is small, so it runs after the tiles.
class EncoderCodec final : public VideoCodec {
 public:
  EncoderCodec(VaeEncoderConfig config, Shape latents) : config_(std::move(config)), latents_(std::move(latents)) {}

  Layout layout() const override {
    return {.latents = latents_,
            .time_stride = config_.time_stride(),
            .pixels = {latents_[2] * config_.space_stride(), latents_[3] * config_.space_stride(), 3},
            .features_after = {latents_[2], latents_[3], config_.levels.back().width},
            .smallest_tile = 4,      // In a smaller tile, the context is nearly all of the cost.
            .frames_to_settle = 4};  // By this frame, every convolution has its whole history.
  }

  Network<VaeEncoder>& network(Networks& networks) const override {
    return networks.get<VaeEncoder>("vae_encoder", "vae");
  }

  FrameSink start_tile(Networks& networks, const Tile& tile, int64_t /*latent_frames*/, FrameSink next) const override {
    return [&vae = network(networks).model, tile, next, stream = new_stream()](const Tensor& frame) mutable {
      if (const Tensor features = vae.shrink(frame, tile, stream)) next(features);
    };
  }

  FrameSink after_tiles(Networks& networks, FrameSink next) const override {
    return [&vae = network(networks).model, next, stream = new_stream()](const Tensor& features) mutable {
      next(vae.finish(features, stream));
    };
  }

 private:
  VaeEncoder::Stream new_stream() const { return {.is_still = latents_[1] == 1}; }

  VaeEncoderConfig config_;
  Shape latents_;
};

Network<AudioEncoder>& audio_encoder_of(Networks& networks) {
  return networks.get<AudioEncoder>("audio_vae_encoder", "audio_vae");
}

// The encoder is causal, so a piece that starts early enough gives exactly what the whole track would.
Tensor encode_in_pieces(const AudioEncoder& encoder, const Tensor& samples) {
  using Config = AudioEncoderConfig;
  constexpr int64_t kStride = AudioVaeConfig::kStride;
  const MelSpectrogram mel(Config::kSampleRate, Config::kWindow, Config::kHop, encoder.config().mel_bins);
  const int64_t length = ceil_div(samples.size(1), Config::kSamplesPerToken);
  const Shape shape{encoder.config().channels, length, encoder.config().mel_bins / kStride};
  Tensor latents = samples.is_placeholder() ? Tensor::placeholder(shape) : Tensor::empty(shape);
  for (int64_t start = 0; start < length; start += kAudioTokensAtOnce) {
    const int64_t first = std::max<int64_t>(start - encoder.reach(), 0);
    const int64_t stop = std::min(start + kAudioTokensAtOnce, length);
    const Tensor piece =
        encoder.encode(mel.logarithms(samples, {first * kStride, (stop - first) * kStride}, kQuietestMagnitude));
    if (latents.is_placeholder()) continue;
    copy_elements(piece.slice(1, start - first, stop - first), latents.slice(1, start, stop));
    drop_pages(samples);
  }
  return latents;
}

}  // namespace

std::shared_ptr<const VideoCodec> make_encoder(const ModelFolder& model, const Shape& latents) {
  return std::make_shared<EncoderCodec>(VaeEncoderConfig::read(model.config("vae")), latents);
}

std::unique_ptr<Encoding> make_encoding(const ModelFolder& model, const Shape& latents) {
  return std::make_unique<TiledEncoding>(make_encoder(model, latents));
}

Tensor encode_audio(Networks& networks, const Tensor& samples) {
  Network<AudioEncoder>& encoder = audio_encoder_of(networks);
  Tensor latents = encode_in_pieces(encoder.model, samples);
  check_encoded(latents, "audio VAE");
  release_encoder(encoder);
  return latents;
}

Tensor plan_audio_encoding(Planner& planner, int64_t count, int64_t host_bytes) {
  Network<AudioEncoder>& encoder = audio_encoder_of(planner.networks());
  encoder.weights.load(Planner::ignore);
  Tensor latents = encode_in_pieces(encoder.model, Tensor::placeholder({2, count}));
  const int64_t piece = std::min(count, 2 * kAudioTokensAtOnce * AudioEncoderConfig::kSamplesPerToken);
  planner.record(encoder, planner.take_work(), host_bytes + latents.bytes() + f32_bytes({2, piece}));
  return latents;
}

}  // namespace mutoscope::ltx2
