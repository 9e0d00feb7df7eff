#include "families/ltx2/decoding.h"

#include <algorithm>

#include "core/text.h"
#include "engine/tiling.h"
#include "families/ltx2/networks/audio_vae.h"
#include "families/ltx2/networks/vae.h"
#include "families/ltx2/networks/vocoder.h"
#include "formats/disk_frame_buffer.h"

namespace mutoscope::ltx2 {
namespace {

// By then every convolution of the published decoder is at work at once.
constexpr int64_t kTracedLatentFrames = 20;
// Below this, a tile's context is nearly all of its cost.
constexpr int64_t kSmallestTile = 2;

class LtxDecoding final : public Decoding {
 public:
  LtxDecoding(const ModelFolder& model, const Latents& latents)
      : vae_(VaeConfig::read(model.config("vae"))), video_(latents.video.shape()), audio_(latents.audio.shape()) {
    if (!latents.audio) return;
    const AudioVaeConfig audio_vae = AudioVaeConfig::read(model.config("audio_vae"));
    const VocoderConfig vocoder = VocoderConfig::read(model.config("vocoder"));
    const int64_t bins = audio_vae.sound_channels * audio_vae.mel_bins;
    model.require_fit(bins == vocoder.base.in, "audio_vae and vocoder",
                      concat("they have ", bins, " and ", vocoder.base.in, " bins"));
    const int64_t mel_frames = (audio_[1] - 1) * AudioVaeConfig::kStride + 1;
    sound_ = {vocoder.base.out, mel_frames * element_count(vocoder.base.factors) * vocoder.rate_factor,
              vocoder.sample_rate};
  }

  VideoFormat format(double fps) const override {
    return {video_[3] * vae_.space_stride(), video_[2] * vae_.space_stride(), frames_from(video_[1]), fps, sound_};
  }

  void plan(Planner& planner) override {
    if (sound_.channels > 0) plan_sound(planner);
    tiling_.plan(planner, kSmallestTile,
                 [&](const Tile& tile, int64_t count) { return trace_frames(planner, tile, count); });
  }

  Tensor decode_sound(Networks& networks, const Latents& latents, const Hooks& hooks) const override {
    if (sound_.channels == 0) return {};
    auto& audio_vae = networks.get<AudioDecoder>("audio_vae");
    auto& vocoder = networks.get<Vocoder>("vocoder");
    hooks.load(audio_vae);
    const Tensor spectrogram = audio_vae.model.decode(latents.audio);
    hooks.load(vocoder);
    return vocoder.model(spectrogram);
  }

  void decode_frames(Networks& networks, const Latents& latents, const Hooks& hooks, const std::string& output,
                     const FrameSink& sink) const override {
    auto& network = networks.get<VaeDecoder>("vae");
    hooks.load(network);
    const Tensor scaled = network.model.scale().to_vae(latents.video.permute({1, 2, 3, 0}));
    const std::vector<Tile> all = tiling_.tiles();
    if (all.size() == 1) {
      const Frames frames = network.model.decode(scaled, all[0]);
      while (const Tensor frame = frames()) sink(frame);
      return;
    }
    // A tile goes through the whole clip before the next starts, so the frames are put together on disk.
    const VideoFormat video = format(1);
    DiskFrameBuffer buffer(output, {video.frames, video.height, video.width, 3});
    for (int64_t done = 0; const Tile& tile : all) {
      const Frames frames = network.model.decode(scaled, tile);
      for (int64_t index = 0; index < video.frames; ++index) {
        buffer.place(frames(), index, tile[0].start * vae_.space_stride(), tile[1].start * vae_.space_stride());
        hooks.progress(static_cast<double>(done++) / static_cast<double>(all.size()));
      }
    }
    for (int64_t index = 0; index < video.frames; ++index) {
      networks.ops().check_for_stop();
      sink(buffer.frame(index));
    }
  }

 private:
  int64_t frames_from(int64_t latent_frames) const { return (latent_frames - 1) * vae_.time_stride() + 1; }

  void plan_sound(Planner& planner) const {
    auto& audio_vae = planner.networks().get<AudioDecoder>("audio_vae");
    auto& vocoder = planner.networks().get<Vocoder>("vocoder");
    audio_vae.weights.load(Planner::ignore);
    const Shape spectrogram = audio_vae.model.decode(Tensor::placeholder(audio_)).shape();
    planner.record(audio_vae, planner.take_work(), f32_bytes(video_));
    vocoder.weights.load(Planner::ignore);
    const int64_t sound_bytes = vocoder.model(planner.networks().ops().empty(spectrogram, DType::f32)).bytes();
    planner.record(vocoder, planner.take_work(), f32_bytes(video_) + sound_bytes);
  }

  Planner::Usage trace_frames(Planner& planner, const Tile& tile, int64_t count) const {
    auto& network = planner.networks().get<VaeDecoder>("vae");
    network.weights.load(Planner::ignore);
    const int64_t traced = std::min(video_[1], kTracedLatentFrames);
    for (const Frames frames =
             network.model.decode(Tensor::placeholder({traced, video_[2], video_[3], video_[0]}), tile);
         frames();) {
    }
    const VideoFormat video = format(1);
    const Work work =
        planner.take_work() * (static_cast<double>(count * video.frames) / static_cast<double>(frames_from(traced)));
    const int64_t host_bytes = 2 * f32_bytes(video_) + 2 * f32_bytes({video.height, video.width, 3}) +
                               f32_bytes({sound_.channels, sound_.samples});
    return planner.measure(network, work, host_bytes);
  }

  VaeConfig vae_;
  Shape video_;
  Shape audio_;
  SoundFormat sound_;
  Tiling tiling_{video_[2], video_[3]};
};

}  // namespace

std::unique_ptr<Decoding> make_decoding(const ModelFolder& model, const Latents& latents) {
  return std::make_unique<LtxDecoding>(model, latents);
}

}  // namespace mutoscope::ltx2
