#include "families/wan/codecs.h"

#include "core/text.h"
#include "families/wan/networks/vae.h"
#include "families/wan/networks/vae_encoder.h"

namespace mutoscope::wan {
namespace {

// With smaller tiles, the margins and the layers that see the whole frame take nearly all of the memory.
constexpr int64_t kSmallestTile = 8;
// By the fourth latent frame every convolution has its whole history.
constexpr int64_t kFramesToSettle = 4;

// The decoder's middle block attends over whole frames, so it runs before the tiles.
class DecoderCodec final : public VideoCodec {
 public:
  DecoderCodec(VaeConfig config, Shape latents) : config_(std::move(config)), latents_(std::move(latents)) {}

  Layout layout() const override {
    return {.latents = latents_,
            .time_stride = config_.time_stride(),
            .pixels = {latents_[2] * config_.output_stride(), latents_[3] * config_.output_stride(), 3},
            .features_before = {latents_[2], latents_[3], config_.widths[0]},
            .smallest_tile = kSmallestTile,
            .frames_to_settle = kFramesToSettle};
  }

  Network<VaeDecoder>& network(Networks& networks) const override { return networks.get<VaeDecoder>("vae"); }

  FrameSink before_tiles(Networks& networks, FrameSink next) const override {
    return [&vae = network(networks).model, next, stream = VaeDecoder::Stream()](const Tensor& latent) mutable {
      next(vae.start(latent, stream));
    };
  }

  FrameSink start_tile(Networks& networks, const Tile& tile, int64_t /*latent_frames*/, FrameSink next) const override {
    return [&vae = network(networks).model, tile, next, stream = VaeDecoder::Stream()](const Tensor& features) mutable {
      vae.expand(features, tile, stream, next);
    };
  }

 private:
  VaeConfig config_;
  Shape latents_;
};

// The encoder's middle block runs after the tiles.
class EncoderCodec final : public VideoCodec {
 public:
  EncoderCodec(VaeEncoderConfig config, Shape latents) : config_(std::move(config)), latents_(std::move(latents)) {}

  Layout layout() const override {
    return {.latents = latents_,
            .time_stride = config_.vae.time_stride(),
            .pixels = {latents_[2] * config_.vae.space_stride(), latents_[3] * config_.vae.space_stride(), 3},
            .features_after = {latents_[2], latents_[3], config_.widths.rbegin()[1]},
            .smallest_tile = kSmallestTile,
            .frames_to_settle = kFramesToSettle};
  }

  Network<VaeEncoder>& network(Networks& networks) const override {
    return networks.get<VaeEncoder>("vae_encoder", "vae");
  }

  FrameSink start_tile(Networks& networks, const Tile& tile, int64_t /*latent_frames*/, FrameSink next) const override {
    return [&vae = network(networks).model, tile, next, stream = VaeEncoder::Stream()](const Tensor& frame) mutable {
      if (const Tensor features = vae.shrink(frame, tile, stream)) next(features);
    };
  }

  FrameSink after_tiles(Networks& networks, FrameSink next) const override {
    return [&vae = network(networks).model, next, stream = VaeEncoder::Stream()](const Tensor& features) mutable {
      next(vae.finish(features, stream));
    };
  }

 private:
  VaeEncoderConfig config_;
  Shape latents_;
};

}  // namespace

std::shared_ptr<const VideoCodec> make_decoder(const VaeConfig& config, const Shape& latents) {
  return std::make_shared<DecoderCodec>(config, latents);
}

std::shared_ptr<const VideoCodec> make_encoder(const VaeEncoderConfig& config, const Shape& latents) {
  return std::make_shared<EncoderCodec>(config, latents);
}

Codecs codecs_of(const ModelFolder& model, int64_t space_stride) {
  return {
      .encoder =
          [&model](const Shape& latents) {
            return std::make_unique<TiledEncoding>(make_encoder(VaeEncoderConfig::read(model.config("vae")), latents));
          },
      .decoder =
          [&model](const Latents& latents) {
            return std::make_unique<TiledDecoding>(
                make_decoder(VaeConfig::read(model.config("vae")), latents.video.shape()), latents);
          },
      .space_stride = space_stride};
}

void note_tiles(const TiledEncoding& encoding, const NoteSink& note) {
  if (encoding.tile_count() > 1)
    note(concat("whole frames do not fit in memory, so they are encoded in ", encoding.tile_count(), " tiles"));
}

}  // namespace mutoscope::wan
