#include "families/ltx2/decoding.h"

#include "engine/tiled_codec.h"
#include "families/ltx2/networks/audio_vae.h"
#include "families/ltx2/networks/vae.h"
#include "families/ltx2/networks/vocoder.h"

namespace mutoscope::ltx2 {
namespace {

// The decoder looks ahead in time, so it starts once it has the whole clip's latents.
class DecoderCodec final : public VideoCodec {
 public:
  DecoderCodec(VaeConfig config, Shape latents) : config_(std::move(config)), latents_(std::move(latents)) {}

  Layout layout() const override {
    return {.latents = latents_,
            .time_stride = config_.time_stride(),
            .pixels = {latents_[2] * config_.space_stride(), latents_[3] * config_.space_stride(), 3},
            .smallest_tile = 2,       // In a smaller tile, the context is nearly all of the cost.
            .frames_to_settle = 20};  // By this frame, all convolutions of the published decoder are active at once.
  }

  Network<VaeDecoder>& network(Networks& networks) const override { return networks.get<VaeDecoder>("vae"); }

  FrameSink start_tile(Networks& networks, const Tile& tile, int64_t latent_frames, FrameSink next) const override {
    const Shape shape{latent_frames, latents_[2], latents_[3], latents_[0]};
    Tensor clip = networks.ops().backend().computes() ? Tensor::empty(shape) : Tensor::placeholder(shape);
    return [&vae = network(networks).model, tile, next, clip, count = int64_t{0}](const Tensor& latent) mutable {
      if (!clip.is_placeholder()) copy_elements(latent.permute({1, 2, 0}), clip[count]);
      if (++count < clip.size(0)) return;
      if (!clip.is_placeholder()) clip = vae.scale().to_vae(clip);
      const Frames frames = vae.decode(clip, tile);
      while (const Tensor frame = frames()) next(frame);
    };
  }

 private:
  VaeConfig config_;
  Shape latents_;
};

class LtxDecoding final : public TiledDecoding {
 public:
  LtxDecoding(const ModelFolder& model, const Latents& latents)
      : TiledDecoding(std::make_shared<DecoderCodec>(VaeConfig::read(model.config("vae")), latents.video.shape()),
                      latents),
        video_(latents.video.shape()),
        audio_latents_(latents.audio.shape()) {
    if (!latents.audio) return;
    const AudioVaeConfig audio_vae = AudioVaeConfig::read(model.config("audio_vae"));
    const VocoderConfig vocoder = VocoderConfig::read(model.config("vocoder"));
    const int64_t bins = audio_vae.output_channels * audio_vae.mel_bins;
    model.require_fit(bins == vocoder.base.in, "audio_vae and vocoder",
                      concat("they have ", bins, " and ", vocoder.base.in, " bins"));
    const int64_t mel_frames = (audio_latents_[1] - 1) * AudioVaeConfig::kStride + 1;
    audio_ = {vocoder.base.out, mel_frames * element_count(vocoder.base.factors) * vocoder.rate_factor,
              vocoder.sample_rate};
  }

  VideoFormat format(double fps) const override {
    VideoFormat video = TiledDecoding::format(fps);
    video.audio = audio_;
    return video;
  }

  void plan(Planner& planner) override {
    if (audio_.channels > 0) plan_audio(planner);
    TiledDecoding::plan(planner);
  }

  Tensor decode_audio(Networks& networks, const Latents& latents, const Hooks& hooks) const override {
    if (audio_.channels == 0) return {};
    auto& audio_vae = networks.get<AudioDecoder>("audio_vae");
    auto& vocoder = networks.get<Vocoder>("vocoder");
    hooks.load(audio_vae);
    const Tensor spectrogram = audio_vae.model.decode(latents.audio);
    hooks.load(vocoder);
    return vocoder.model(spectrogram);
  }

 private:
  void plan_audio(Planner& planner) const {
    auto& audio_vae = planner.networks().get<AudioDecoder>("audio_vae");
    auto& vocoder = planner.networks().get<Vocoder>("vocoder");
    audio_vae.weights.load(Planner::ignore);
    const Shape spectrogram = audio_vae.model.decode(Tensor::placeholder(audio_latents_)).shape();
    planner.record(audio_vae, planner.take_work(), f32_bytes(video_));
    vocoder.weights.load(Planner::ignore);
    const int64_t audio_bytes = vocoder.model(planner.networks().ops().empty(spectrogram, DType::f32)).bytes();
    planner.record(vocoder, planner.take_work(), f32_bytes(video_) + audio_bytes);
  }

  Shape video_;
  Shape audio_latents_;
  AudioFormat audio_;
};

}  // namespace

std::unique_ptr<Decoding> make_decoding(const ModelFolder& model, const Latents& latents) {
  return std::make_unique<LtxDecoding>(model, latents);
}

}  // namespace mutoscope::ltx2
