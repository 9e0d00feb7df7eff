#include "families/h3/decoding.h"

#include "engine/audio_pieces.h"
#include "engine/planner.h"
#include "families/h3/networks/audio_vae.h"
#include "families/h3/networks/tiles.h"
#include "families/h3/networks/vae.h"
#include "families/h3/parts.h"
#include "layers/blending.h"

namespace mutoscope::h3 {
namespace {

// The decoder takes a chunk together with the start of the next, whose frames then fade into that chunk's own.
constexpr int64_t kWindowLatents = kChunkLatents + kTailLatents;
constexpr int64_t kWindowFrames = kChunkFrames + kTailFrames;
constexpr int64_t kPieceLatents = 48;  // A piece of audio is about as long as its margins together.
constexpr int64_t kLongestAudio = 16 * kAudioLatentsPerSecond;  // The model makes no longer clip at once.

class H3Decoding final : public Decoding {
 public:
  H3Decoding(const ModelFolder& model, const Latents& latents)
      : video_(latents.video.shape()), chunks_(video_[1] / kChunkLatents) {
    config_of<VaeConfig>(model, "vae");
    if (chunks_ == 0 || video_[1] % kChunkLatents != kTailLatents)
      throw InputError(concat("the latents have ", video_[1], " frames, but this model's have 7, 12, 17 and so on"));
    if (!latents.audio) return;
    const auto config = config_of<AudioVaeConfig>(model, "audio_vae");
    audio_latents_ = latents.audio.shape();
    audio_ = {2, audio_latents_[1] * config.hop(), config.sample_rate};
    pieces_ = {kPieceLatents, config.decoder.reach(), config.decoder.reach(), config.hop(), kLongestAudio};
  }

  VideoFormat format(double fps) const override {
    VideoFormat video{video_[3] * kSpaceStride, video_[2] * kSpaceStride, chunks_ * kChunkFrames + kTailFrames, fps};
    video.audio = audio_;
    return video;
  }

  void expect_windows() override { pieces_.whole = 0; }

  // All rows of tiles cost the same, so only one is traced.
  void plan(Planner& planner) override {
    int64_t held = resident_bytes(video_);
    if (audio_.channels > 0) {
      auto& audio_vae = planner.networks().get<AudioDecoder>("audio_vae");
      audio_vae.weights.load(Planner::ignore);
      const int64_t length = audio_latents_[1];
      held += audio_vae.model.decode(Tensor::placeholder({audio_latents_[0], pieces_.longest(length), 2})).bytes();
      planner.record(audio_vae, planner.take_work() * pieces_.cost(length), held);
    }
    auto& vae = planner.networks().get<VaeDecoder>("vae");
    vae.weights.load(Planner::ignore);
    const std::vector<Span> rows = tiles_along(video_[2]);
    const std::vector<Tensor> row =
        vae.model.decode_row(Tensor::placeholder({kWindowLatents, rows[0].count, video_[3], video_[0]}));
    // The host holds two rows of tiles, a window's frames, and the end of the window before.
    const int64_t frames_bytes = f32_bytes({kWindowFrames + kTailFrames, format(1).height, format(1).width, 3});
    planner.record(vae, planner.take_work() * static_cast<double>(chunks_ * std::ssize(rows)),
                   held + 2 * std::ssize(row) * row[0].bytes() + frames_bytes);
  }

  Tensor decode_audio(Networks& networks, const Latents& latents, const Hooks& hooks,
                      const std::string& output) const override {
    if (audio_.channels == 0) return {};
    auto& audio_vae = networks.get<AudioDecoder>("audio_vae");
    hooks.load(audio_vae);
    return pieces_.decode(
        latents.audio, {2, audio_.samples}, [&](const Tensor& piece) { return audio_vae.model.decode(piece); }, output);
  }

  void decode_frames(Networks& networks, const Latents& latents, const Hooks& hooks, const std::string& /*output*/,
                     const FrameSink& sink) const override {
    auto& vae = networks.get<VaeDecoder>("vae");
    hooks.load(vae);
    Tensor last_frames;  // The chunk before ended with these.
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      const int64_t first = chunk * kChunkLatents;
      const Tensor window =
          vae.model.scale().to_vae(latents.video.slice(1, first, first + kWindowLatents).permute({1, 2, 3, 0}));
      const Tensor frames = stitched(video_[2], video_[3], kSpaceStride, [&](Span rows) {
        const double share = static_cast<double>(rows.start) / static_cast<double>(video_[2]);
        if (hooks.progress) hooks.progress((static_cast<double>(chunk) + share) * kChunkFrames);
        return vae.model.decode_row(window.slice(1, rows.start, rows.stop()));
      });
      if (last_frames) blend(last_frames, frames, 0, kTailFrames);
      last_frames = convert(frames.slice(0, kChunkFrames, kWindowFrames), DType::f32);
      for (int64_t i = 0; i < (chunk + 1 < chunks_ ? kChunkFrames : kWindowFrames); ++i) sink(frames[i]);
    }
  }

 private:
  Shape video_;
  int64_t chunks_;
  Shape audio_latents_;
  AudioFormat audio_;
  AudioPieces pieces_{};
};

}  // namespace

std::unique_ptr<Decoding> make_decoding(const ModelFolder& model, const Latents& latents) {
  return std::make_unique<H3Decoding>(model, latents);
}

}  // namespace mutoscope::h3
