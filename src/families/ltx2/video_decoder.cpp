#include "families/ltx2/video_decoder.h"

#include "families/ltx2/networks/vae.h"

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

}  // namespace

std::shared_ptr<const VideoCodec> make_decoder(const ModelFolder& model, const Shape& latents) {
  return std::make_shared<DecoderCodec>(VaeConfig::read(model.config("vae")), latents);
}

}  // namespace mutoscope::ltx2
