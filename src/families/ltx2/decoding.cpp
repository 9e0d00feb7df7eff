#include "families/ltx2/decoding.h"

#include "engine/long_audio.h"
#include "engine/tiled_codec.h"
#include "families/ltx2/networks/audio_vae.h"
#include "families/ltx2/networks/vocoder.h"
#include "families/ltx2/video_decoder.h"

namespace mutoscope::ltx2 {
namespace {

class LtxDecoding final : public TiledDecoding {
 public:
  LtxDecoding(const ModelFolder& model, const Latents& latents)
      : TiledDecoding(make_decoder(model, latents.video.shape()), latents),
        video_(latents.video.shape()),
        audio_latents_(latents.audio.shape()) {
    if (!latents.audio) return;
    const AudioVaeConfig audio_vae = AudioVaeConfig::read(model.config("audio_vae"));
    const VocoderConfig vocoder = VocoderConfig::read(model.config("vocoder"));
    const int64_t bins = audio_vae.output_channels * audio_vae.mel_bins;
    model.require_fit(bins == vocoder.base.in, "audio_vae and vocoder",
                      concat("they have ", bins, " and ", vocoder.base.in, " bins"));
    const int64_t mel_frames = (audio_latents_[1] - 1) * AudioVaeConfig::kStride + 1;
    const int64_t mel_hop = element_count(vocoder.base.factors) * vocoder.rate_factor;
    audio_ = {vocoder.base.out, mel_frames * mel_hop, vocoder.sample_rate};
    hop_ = AudioVaeConfig::kStride * mel_hop;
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

  Tensor decode_audio(Networks& networks, const Latents& latents, const Hooks& hooks,
                      const std::string& output) const override {
    if (audio_.channels == 0) return {};
    auto& audio_vae = networks.get<AudioDecoder>("audio_vae");
    auto& vocoder = networks.get<Vocoder>("vocoder");
    const auto decode = [&](const Tensor& piece) {
      hooks.load(audio_vae);
      const Tensor spectrogram = audio_vae.model.decode(piece);
      hooks.load(vocoder);
      return vocoder.model(spectrogram);
    };
    return decode_in_pieces(latents.audio, {audio_.channels, audio_.samples}, hop_, decode, output);
  }

 private:
  void plan_audio(Planner& planner) const {
    auto& audio_vae = planner.networks().get<AudioDecoder>("audio_vae");
    auto& vocoder = planner.networks().get<Vocoder>("vocoder");
    audio_vae.weights.load(Planner::ignore);
    const double pieces = audio_pieces_in(audio_latents_[1]);
    const Shape piece{audio_latents_[0], longest_audio_piece(audio_latents_[1]), audio_latents_[2]};
    const Shape spectrogram = audio_vae.model.decode(Tensor::placeholder(piece)).shape();
    planner.record(audio_vae, planner.take_work() * pieces, resident_bytes(video_));
    vocoder.weights.load(Planner::ignore);
    const int64_t audio_bytes = vocoder.model(planner.networks().ops().empty(spectrogram, DType::f32)).bytes();
    planner.record(vocoder, planner.take_work() * pieces, resident_bytes(video_) + audio_bytes);
  }

  Shape video_;
  Shape audio_latents_;
  int64_t hop_ = 0;  // An audio latent stands for this many samples.
  AudioFormat audio_;
};

}  // namespace

std::unique_ptr<Decoding> make_decoding(const ModelFolder& model, const Latents& latents) {
  return std::make_unique<LtxDecoding>(model, latents);
}

}  // namespace mutoscope::ltx2
