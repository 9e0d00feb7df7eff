#pragma once

#include <functional>
#include "engine/planner.h"
#include "engine/recipe.h"
#include "layers/region.h"

namespace mutoscope {

// One direction of a video VAE, for one clip. A family says how to code one tile, and the engine cuts, plans and joins.
//
// Frames pass through up to three stages: layers that must see whole frames, those that can work on a tile, and again
// layers for whole frames. Each stage is started with the sink that takes its results, and gives the sink that takes
// its input. Pixels are f32 [height, width, 3] and latents f32 [channels, height, width], both on the host. What passes
// between two stages is f32 [rows, columns, features] on the device.
class VideoCodec {
 public:
  using FrameSink = Decoding::FrameSink;

  struct Layout {
    Shape latents;  // [channels, frames, height, width]. Tiles are cut on this grid.
    // A clip has one frame of pixels for its first latent frame, and this many for each later one.
    int64_t time_stride;
    Shape pixels;  // [height, width, 3]
    // These are the frames that enter and leave the tiled stage. They are empty where no stage comes before or after.
    Shape features_before;
    Shape features_after;
    int64_t smallest_tile;  // Below this many latents a side, smaller tiles save no memory.
    // Once it has seen this many latent frames, every later one costs what the last did.
    int64_t frames_to_settle;
  };

  virtual ~VideoCodec() = default;

  virtual Layout layout() const = 0;
  virtual AnyNetwork& network(Networks& networks) const = 0;

  virtual FrameSink before_tiles(Networks& /*networks*/, FrameSink next) const { return next; }
  // The stage takes whole frames, of a clip with this many latent frames, and gives only the tile.
  virtual FrameSink start_tile(Networks& networks, const Tile& tile, int64_t latent_frames, FrameSink next) const = 0;
  virtual FrameSink after_tiles(Networks& /*networks*/, FrameSink next) const { return next; }
};

}  // namespace mutoscope
