#include "families/ltx2/encoding.h"

#include "engine/tiled_codec.h"
#include "families/ltx2/decoding.h"
#include "families/ltx2/networks/audio_vae.h"
#include "families/ltx2/networks/vae_encoder.h"
#include "layers/mel_spectrogram.h"

namespace mutoscope::ltx2 {
namespace {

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

// `samples` is f32 [2, count] at 16 kHz, and the result has a token for each 640 of them.
Tensor encode_audio(Networks& networks, const Tensor& samples) {
  using Config = AudioEncoderConfig;
  const AudioEncoder& encoder = audio_encoder_of(networks).model;
  const MelSpectrogram mel(Config::kSampleRate, Config::kWindow, Config::kHop, encoder.config().mel_bins);
  const int64_t mel_frames = samples.size(1) / Config::kSamplesPerToken * AudioVaeConfig::kStride;
  return encoder.encode(mel.logarithms(samples, {0, mel_frames}, kQuietestMagnitude));
}

}  // namespace

std::shared_ptr<const VideoCodec> make_encoder(const ModelFolder& model, const Shape& latents) {
  return std::make_shared<EncoderCodec>(VaeEncoderConfig::read(model.config("vae")), latents);
}

Codecs codecs_of(const ModelFolder& model, int64_t space_stride) {
  return {.encoder =
              [&model](const Shape& latents) { return std::make_unique<TiledEncoding>(make_encoder(model, latents)); },
          .decoder = [&model](const Latents& latents) { return make_decoding(model, latents); },
          .space_stride = space_stride,
          .sample_rate = [] { return AudioEncoderConfig::kSampleRate; },
          .audio_encoder = audio_encoder_of,
          .encode_audio = encode_audio};
}

}  // namespace mutoscope::ltx2
