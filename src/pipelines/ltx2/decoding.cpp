#include "pipelines/ltx2/decoding.h"

#include <algorithm>

#include "core/text.h"
#include "formats/mosaic.h"
#include "models/ltx2/audio_vae.h"
#include "models/ltx2/vae.h"
#include "models/ltx2/vocoder.h"
#include "pipelines/planner.h"

namespace mutoscope::ltx2 {
namespace {

using Tile = VaeDecoder::Tile;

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
    // Tiles shrink until one fits.
    for (tile_side_ = std::max(video_[2], video_[3]);; tile_side_ -= std::max<int64_t>(tile_side_ / 4, 1)) {
      const Planner::Usage usage = trace_frames(planner);
      if (planner.fits(usage) || tile_side_ <= kSmallestTile) return planner.add(usage);
    }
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
    const std::vector<Tile> all = tiles();
    if (all.size() == 1) {
      const Frames frames = network.model.decode(scaled, all[0]);
      while (const Tensor frame = frames()) sink(frame);
      return;
    }
    // A tile goes through the whole clip before the next starts, so the frames are put together on disk.
    const VideoFormat video = format(1);
    Mosaic mosaic(output, {video.frames, video.height, video.width, 3});
    for (int64_t done = 0; const Tile& tile : all) {
      const Frames frames = network.model.decode(scaled, tile);
      for (int64_t index = 0; index < video.frames; ++index) {
        mosaic.place(frames(), index, tile[0].start * vae_.space_stride(), tile[1].start * vae_.space_stride());
        hooks.progress(static_cast<double>(done++) / static_cast<double>(all.size()));
      }
    }
    for (int64_t index = 0; index < video.frames; ++index) {
      networks.ops().check_for_stop();
      sink(mosaic.frame(index));
    }
  }

 private:
  int64_t frames_from(int64_t latent_frames) const { return (latent_frames - 1) * vae_.time_stride() + 1; }

  // As even as they can be, and no longer than `tile_side_`.
  std::vector<Span> spans_along(int64_t size) const {
    const int64_t count = ceil_div(size, tile_side_);
    std::vector<Span> spans(count);
    for (int64_t i = 0; i < count; ++i) spans[i] = {size * i / count, size * (i + 1) / count - size * i / count};
    return spans;
  }

  std::vector<Tile> tiles() const {
    std::vector<Tile> all;
    for (const Span& rows : spans_along(video_[2])) {
      for (const Span& columns : spans_along(video_[3])) all.push_back({rows, columns});
    }
    return all;
  }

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

  // With the costliest tile: the largest, with context on as many sides as any has.
  Planner::Usage trace_frames(Planner& planner) const {
    auto& network = planner.networks().get<VaeDecoder>("vae");
    network.weights.load(Planner::ignore);
    Tile tile;
    int64_t count = 1;
    for (size_t axis = 0; axis < 2; ++axis) {
      const std::vector<Span> spans = spans_along(video_[2 + axis]);
      const int64_t length = spans.back().count;
      tile[axis] = {spans.size() > 2 ? (video_[2 + axis] - length) / 2 : 0, length};
      count *= std::ssize(spans);
    }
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
    Planner::Usage usage = planner.measure(network, work, host_bytes);
    usage.network.tiles = count;
    return usage;
  }

  VaeConfig vae_;
  Shape video_;
  Shape audio_;
  SoundFormat sound_;
  int64_t tile_side_ = INT32_MAX;  // in latents
};

}  // namespace

std::unique_ptr<Decoding> make_decoding(const ModelFolder& model, const Latents& latents) {
  return std::make_unique<LtxDecoding>(model, latents);
}

}  // namespace mutoscope::ltx2
