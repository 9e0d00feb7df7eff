#include "families/ltx2/decoding.h"

#include "engine/audio_pieces.h"
#include "engine/tiled_codec.h"
#include "families/ltx2/networks/audio_vae.h"
#include "families/ltx2/networks/vocoder.h"
#include "families/ltx2/video_decoder.h"

namespace mutoscope::ltx2 {
namespace {

// With its margins a piece lasts about two seconds, so that even short windows take the most memory that audio will.
constexpr int64_t kPieceTokens = 20;
constexpr int64_t kLongestClipTokens = 512;  // The model makes no more than 20 seconds at once.

// The decoder is causal. Each convolution looks back by two rows of its own level, and the levels double in rate.
// A piece needs one more token, since its first gives only one frame.
AudioPieces pieces_for(const AudioVaeConfig& config) {
  constexpr int64_t kOuterConvolutions = 6;
  const int64_t of_a_level = 2 * config.resnets_per_level + 2;
  return {kPieceTokens, 2 * (kOuterConvolutions + 2 * of_a_level), 1, AudioVaeConfig::kStride, kLongestClipTokens};
}

// The second generator reads a spectrogram of the first one's signal.
AudioPieces pieces_for(const VocoderConfig& config) {
  const int64_t base_hop = element_count(config.base.factors);
  const int64_t reach = config.base.reach() + ceil_div(config.extension.reach() * config.hop + config.window, base_hop);
  return {kPieceTokens * AudioVaeConfig::kStride, reach, reach, base_hop * config.rate_factor,
          kLongestClipTokens * AudioVaeConfig::kStride};
}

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
    token_pieces_ = pieces_for(audio_vae);
    mel_pieces_ = pieces_for(vocoder);
    spectrogram_ = {bins, (audio_latents_[1] - 1) * AudioVaeConfig::kStride + 1};
    audio_ = {vocoder.base.out, spectrogram_[1] * mel_pieces_.hop, vocoder.sample_rate};
  }

  VideoFormat format(double fps) const override {
    VideoFormat video = TiledDecoding::format(fps);
    video.audio = audio_;
    return video;
  }

  void expect_windows() override { token_pieces_.whole = mel_pieces_.whole = 0; }

  void plan(Planner& planner) override {
    if (audio_.channels > 0) plan_audio(planner);
    TiledDecoding::plan(planner);
  }

  Tensor decode_audio(Networks& networks, const Latents& latents, const Hooks& hooks,
                      const std::string& output) const override {
    if (audio_.channels == 0) return {};
    auto& audio_vae = networks.get<AudioDecoder>("audio_vae");
    auto& vocoder = networks.get<Vocoder>("vocoder");
    Ops& ops = networks.ops();
    hooks.load(audio_vae);
    const auto to_mel = [&](const Tensor& piece) {
      return ops.download(audio_vae.model.decode(piece)).permute({1, 0});
    };
    const Tensor spectrogram = token_pieces_.decode(latents.audio, spectrogram_, to_mel, output);
    hooks.load(vocoder);
    const auto to_samples = [&](const Tensor& piece) {
      return vocoder.model(ops.upload(convert(piece.permute({1, 0}), DType::f32)));
    };
    return mel_pieces_.decode(spectrogram, {audio_.channels, audio_.samples}, to_samples, output);
  }

 private:
  void plan_audio(Planner& planner) const {
    auto& audio_vae = planner.networks().get<AudioDecoder>("audio_vae");
    auto& vocoder = planner.networks().get<Vocoder>("vocoder");
    audio_vae.weights.load(Planner::ignore);
    audio_vae.model.decode(
        Tensor::placeholder({audio_latents_[0], token_pieces_.longest(audio_latents_[1]), audio_latents_[2]}));
    planner.record(audio_vae, planner.take_work() * token_pieces_.cost(audio_latents_[1]), resident_bytes(video_));
    vocoder.weights.load(Planner::ignore);
    const Shape piece{mel_pieces_.longest(spectrogram_[1]), spectrogram_[0]};
    const int64_t audio_bytes = vocoder.model(planner.networks().ops().empty(piece, DType::f32)).bytes();
    planner.record(vocoder, planner.take_work() * mel_pieces_.cost(spectrogram_[1]),
                   resident_bytes(video_) + audio_bytes);
  }

  Shape video_;
  Shape audio_latents_;
  Shape spectrogram_;  // [bins, frames]
  AudioPieces token_pieces_{};
  AudioPieces mel_pieces_{};
  AudioFormat audio_;
};

}  // namespace

std::unique_ptr<Decoding> make_decoding(const ModelFolder& model, const Latents& latents) {
  return std::make_unique<LtxDecoding>(model, latents);
}

}  // namespace mutoscope::ltx2
