#include "families/wan/decoding.h"

#include "engine/tiling.h"
#include "families/wan/networks/vae.h"
#include "families/wan/vae_plans.h"
#include "formats/disk_frame_buffer.h"

namespace mutoscope::wan {
namespace {

class WanDecoding final : public Decoding {
 public:
  WanDecoding(VaeConfig config, const Latents& latents)
      : config_(std::move(config)),
        latents_(latents.video.shape()),
        chunk_frames_(latents.video.is_placeholder() ? latents.chunking.later : 0),
        tiling_(latents_[2], latents_[3]) {}

  VideoFormat format(double fps) const override {
    return {.width = latents_[3] * config_.output_stride(),
            .height = latents_[2] * config_.output_stride(),
            .frames = (latents_[1] - 1) * config_.time_stride() + 1,
            .fps = fps};
  }

  // Between chunks every tile would keep its history, so tiles would save nothing.
  void plan(Planner& planner) override {
    tiling_.plan(planner, chunk_frames_ > 0 ? INT64_MAX : kSmallestTile,
                 [&](const Tile& tile, int64_t count) { return trace(planner, tile, count); });
  }

  void decode_frames(Networks& networks, const Latents& latents, const Hooks& hooks, const std::string& output,
                     const FrameSink& sink) const override {
    const std::vector<Tile> tiles = tiling_.tiles();
    if (tiles.size() == 1) return start_chunks(networks, hooks)(latents.video, sink);

    // A tile goes through the whole clip before the next starts, so the frames are put together on disk.
    auto& network = networks.get<VaeDecoder>("vae");
    hooks.load(network);
    const VideoFormat video = format(1);
    const int64_t stride = config_.output_stride();
    DiskFrameBuffer features(output, {latents_[1], latents_[2], latents_[3], config_.widths[0]});
    VaeDecoder::Stream stream;
    for (int64_t i = 0; i < latents_[1]; ++i)
      features.place(networks.ops().download(network.model.start(latents.video.select(1, i), stream)), i, 0, 0);
    DiskFrameBuffer buffer(output, {video.frames, video.height, video.width, 3});
    for (int64_t done = 0; const Tile& tile : tiles) {
      stream = {};
      for (int64_t i = 0; i < latents_[1]; ++i) {
        network.model.expand(networks.ops().upload(features.frame(i)), tile, stream, [&](const Tensor& patch) {
          buffer.place(patch, done % video.frames, tile[0].start * stride, tile[1].start * stride);
          hooks.progress(static_cast<double>(done++) / static_cast<double>(tiles.size()));
        });
      }
    }
    for (int64_t index = 0; index < video.frames; ++index) {
      networks.ops().check_for_stop();
      sink(buffer.frame(index));
    }
  }

  ChunkDecoder start_chunks(Networks& networks, const Hooks& hooks) const override {
    auto& network = networks.get<VaeDecoder>("vae");
    hooks.load(network);
    return [&network, whole = tiling_.tiles()[0], stream = VaeDecoder::Stream()](const Tensor& latents,
                                                                                 const FrameSink& sink) mutable {
      for (int64_t i = 0; i < latents.size(1); ++i)
        network.model.expand(network.model.start(latents.select(1, i), stream), whole, stream, sink);
    };
  }

 private:
  Planner::Usage trace(Planner& planner, const Tile& tile, int64_t count) const {
    auto& network = planner.networks().get<VaeDecoder>("vae");
    network.weights.load(Planner::ignore);
    const Shape features{latents_[2], latents_[3], config_.widths[0]};
    const auto start = [&](VaeDecoder::Stream& stream) {
      return network.model.start(Tensor::placeholder(latents_).select(1, 0), stream);
    };
    Work work = count > 1 ? trace_stream<VaeDecoder>(planner, latents_[1], start) : Work();
    work += trace_stream<VaeDecoder>(
                planner, latents_[1],
                [&](VaeDecoder::Stream& stream) {
                  network.model.expand(count > 1 ? planner.networks().ops().empty(features, DType::f32) : start(stream),
                                       tile, stream, [](const Tensor&) {});
                }) *
            static_cast<double>(count);
    const int64_t frame_bytes = f32_bytes({format(1).height, format(1).width, 3});
    const int64_t waiting_bytes =
        chunk_frames_ > 0 ? chunk_frames_ * config_.time_stride() * frame_bytes : f32_bytes(latents_);
    return planner.measure(network, work, waiting_bytes + 2 * frame_bytes + (count > 1 ? f32_bytes(features) : 0));
  }

  VaeConfig config_;
  Shape latents_;
  int64_t chunk_frames_;  // of a job that is running chunk by chunk, or else 0
  Tiling tiling_;
};

}  // namespace

std::unique_ptr<Decoding> make_decoding(VaeConfig config, const Latents& latents) {
  return std::make_unique<WanDecoding>(std::move(config), latents);
}

}  // namespace mutoscope::wan
