#include "families/ltx2/video_decoder.h"

#include "families/ltx2/networks/diffusion_decoder.h"
#include "families/ltx2/networks/vae.h"

namespace mutoscope::ltx2 {
namespace {

VideoCodec::Layout decoder_layout(const VaeConfig& config, const Shape& latents) {
  return {.latents = latents,
          .time_stride = config.time_stride(),
          .pixels = {latents[2] * config.space_stride(), latents[3] * config.space_stride(), 3},
          .smallest_tile = 2,       // In a smaller tile, the context is nearly all of the cost.
          .frames_to_settle = 20};  // By this frame, all convolutions of the published decoder are active at once.
}

// The result gives [height, width, channels].
Frames in_the_vaes_scale(Frames latents, const LatentScale& scale) {
  return each_frame(std::move(latents),
                    [&scale](const Tensor& latent) { return scale.to_vae(latent.permute({1, 2, 0})); });
}

class ConvolutionalCodec final : public PullingDecoder {
 public:
  ConvolutionalCodec(VaeConfig config, Shape latents) : config_(std::move(config)), latents_(std::move(latents)) {}

  Layout layout() const override { return decoder_layout(config_, latents_); }
  Network<VaeDecoder>& network(Networks& networks) const override { return networks.get<VaeDecoder>("vae"); }

 private:
  Frames pull_tile(Networks& networks, const Tile& tile, int64_t /*latent_frames*/, Frames input) const override {
    const VaeDecoder& vae = network(networks).model;
    return vae.decode(in_the_vaes_scale(std::move(input), vae.scale()),
                      {.held = {{{0, latents_[2]}, {0, latents_[3]}}}, .wanted = tile});
  }

  VaeConfig config_;
  Shape latents_;
};

class DiffusionCodec final : public PullingDecoder {
 public:
  DiffusionCodec(DiffusionDecoderConfig config, Shape latents)
      : config_(std::move(config)), latents_(std::move(latents)) {}

  Layout layout() const override {
    Layout layout = decoder_layout(config_.vae, latents_);
    const Shape grid = feature_grid(latents_[1]);
    layout.features_before = {grid[1], grid[2], config_.vae.levels[DiffusionDecoder::kLastWholeStage].width};
    layout.frames_to_settle = 28;  // By this frame, all blocks of the published decoder are active at once.
    return layout;
  }

  Network<DiffusionDecoder>& network(Networks& networks) const override {
    return networks.get<DiffusionDecoder>("vae");
  }

  int64_t frames_before_tiles(int64_t inputs) const override { return feature_grid(inputs)[0]; }

 private:
  Frames pull_before_tiles(Networks& networks, int64_t latent_frames, Frames input) const override {
    const DiffusionDecoder& decoder = network(networks).model;
    return decoder.features(in_the_vaes_scale(std::move(input), decoder.scale()), clip_of(latent_frames));
  }

  Frames pull_tile(Networks& networks, const Tile& tile, int64_t latent_frames, Frames input) const override {
    return network(networks).model.pixels(std::move(input), clip_of(latent_frames), tile);
  }

  Shape clip_of(int64_t latent_frames) const { return {latent_frames, latents_[2], latents_[3]}; }
  Shape feature_grid(int64_t latent_frames) const {
    return config_.grid_of(DiffusionDecoder::kLastWholeStage, clip_of(latent_frames));
  }

  DiffusionDecoderConfig config_;
  Shape latents_;
};

}  // namespace

std::shared_ptr<const VideoCodec> make_decoder(const ModelFolder& model, const Shape& latents) {
  const Json config = model.config("vae");
  if (has_diffusion_decoder(config))
    return std::make_shared<DiffusionCodec>(DiffusionDecoderConfig::read(config), latents);
  return std::make_shared<ConvolutionalCodec>(VaeConfig::read(config), latents);
}

const LatentScale& latent_scale(Networks& networks) {
  return has_diffusion_decoder(networks.source().config("vae")) ? networks.get<DiffusionDecoder>("vae").model.scale()
                                                                : networks.get<VaeDecoder>("vae").model.scale();
}

}  // namespace mutoscope::ltx2
