#pragma once

#include <functional>
#include "engine/planner.h"
#include "engine/recipe.h"
#include "layers/frame_stream.h"
#include "layers/region.h"

namespace mutoscope {

// A VideoCodec is the encoder or the decoder of a video VAE, for one clip. A family says how to code one tile, and the
// engine cuts, plans and joins the tiles.
//
// Frames pass through up to three stages: layers that must see whole frames, layers that can work on a tile, and again
// layers for whole frames. Each stage is started with the sink for its output, and returns the sink for its input.
// Pixels are f32 [height, width, 3] and latents are f32 [channels, height, width], both on the host. Features between
// two stages are f32 [rows, columns, features] on the device.
class VideoCodec {
 public:
  using FrameSink = Decoding::FrameSink;

  struct Layout {
    Shape latents;  // [channels, frames, height, width]. Tiles are cut on this grid.
    // A clip has one frame of pixels for its first latent frame, and this many for each later one.
    int64_t time_stride;
    Shape pixels;  // [height, width, 3]
    // Frames enter and leave the tiled stage in these shapes. A shape is empty if no stage is on that side.
    Shape features_before;
    Shape features_after;
    int64_t smallest_tile;  // Below this many latents a side, smaller tiles save no memory.
    // Once the codec has seen this many latent frames, every later frame costs the same as the last one.
    int64_t frames_to_settle;
  };

  virtual ~VideoCodec() = default;

  virtual Layout layout() const = 0;
  virtual AnyNetwork& network(Networks& networks) const = 0;

  virtual FrameSink before_tiles(Networks& /*networks*/, FrameSink next) const { return next; }
  // The tiled stage takes whole frames, from a clip of `latent_frames` latent frames, and outputs only the tile.
  virtual FrameSink start_tile(Networks& networks, const Tile& tile, int64_t latent_frames, FrameSink next) const = 0;
  virtual FrameSink after_tiles(Networks& /*networks*/, FrameSink next) const { return next; }
  // The first stage gives this many frames for a clip of `inputs` frames.
  virtual int64_t frames_before_tiles(int64_t inputs) const { return inputs; }

  // The engine takes a clip through the stages with these: through all at once, or through one after another.
  virtual void run_whole(Networks& networks, const Tile& tile, int64_t latent_frames, const Frames& input,
                         const FrameSink& next) const;
  virtual void run_before_tiles(Networks& networks, int64_t latent_frames, const Frames& input,
                                const FrameSink& next) const;
  virtual void run_tile(Networks& networks, const Tile& tile, int64_t latent_frames, const Frames& input,
                        const FrameSink& next) const;
  void run_after_tiles(Networks& networks, const Frames& input, const FrameSink& next) const;
};

// A PullingDecoder looks ahead in time, so its first two stages ask for each frame when they need it.
class PullingDecoder : public VideoCodec {
 public:
  FrameSink start_tile(Networks& networks, const Tile& tile, int64_t latent_frames, FrameSink next) const final;
  void run_whole(Networks& networks, const Tile& tile, int64_t latent_frames, const Frames& input,
                 const FrameSink& next) const final;
  void run_before_tiles(Networks& networks, int64_t latent_frames, const Frames& input,
                        const FrameSink& next) const final;
  void run_tile(Networks& networks, const Tile& tile, int64_t latent_frames, const Frames& input,
                const FrameSink& next) const final;

 private:
  virtual Frames pull_before_tiles(Networks& /*networks*/, int64_t /*latent_frames*/, Frames input) const {
    return input;
  }
  virtual Frames pull_tile(Networks& networks, const Tile& tile, int64_t latent_frames, Frames input) const = 0;
};

}  // namespace mutoscope
