#include "engine/video_codec.h"

#include <stdexcept>

namespace mutoscope {
namespace {

void pour(const Frames& frames, const VideoCodec::FrameSink& sink) {
  while (const Tensor frame = frames()) sink(frame);
}

}  // namespace

void VideoCodec::run_whole(Networks& networks, const Tile& tile, int64_t latent_frames, const Frames& input,
                           const FrameSink& next) const {
  pour(input, before_tiles(networks, start_tile(networks, tile, latent_frames, after_tiles(networks, next))));
}

void VideoCodec::run_before_tiles(Networks& networks, int64_t /*latent_frames*/, const Frames& input,
                                  const FrameSink& next) const {
  pour(input, before_tiles(networks, next));
}

void VideoCodec::run_tile(Networks& networks, const Tile& tile, int64_t latent_frames, const Frames& input,
                          const FrameSink& next) const {
  pour(input, start_tile(networks, tile, latent_frames, next));
}

void VideoCodec::run_after_tiles(Networks& networks, const Frames& input, const FrameSink& next) const {
  pour(input, after_tiles(networks, next));
}

VideoCodec::FrameSink PullingDecoder::start_tile(Networks& /*networks*/, const Tile& /*tile*/,
                                                 int64_t /*latent_frames*/, FrameSink /*next*/) const {
  throw std::logic_error("a decoder that pulls its frames can't take them chunk by chunk");
}

void PullingDecoder::run_whole(Networks& networks, const Tile& tile, int64_t latent_frames, const Frames& input,
                               const FrameSink& next) const {
  run_tile(networks, tile, latent_frames, pull_before_tiles(networks, latent_frames, input),
           after_tiles(networks, next));
}

void PullingDecoder::run_before_tiles(Networks& networks, int64_t latent_frames, const Frames& input,
                                      const FrameSink& next) const {
  pour(pull_before_tiles(networks, latent_frames, input), next);
}

void PullingDecoder::run_tile(Networks& networks, const Tile& tile, int64_t latent_frames, const Frames& input,
                              const FrameSink& next) const {
  pour(pull_tile(networks, tile, latent_frames, input), next);
}

}  // namespace mutoscope
