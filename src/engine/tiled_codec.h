#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>
#include "engine/video_codec.h"

namespace mutoscope {

// Runs a codec in as many tiles as the memory calls for. It starts with one tile, the whole frame.
class TiledCodec {
 public:
  enum class Direction : uint8_t { encode, decode };
  using FrameSink = VideoCodec::FrameSink;
  // Gives the frame of this index. Each tile asks for all of them again.
  using FrameSource = std::function<Tensor(int64_t index)>;

  TiledCodec(std::shared_ptr<const VideoCodec> codec, Direction direction);

  const VideoCodec::Layout& layout() const { return layout_; }
  AnyNetwork& network(Networks& networks) const { return codec_->network(networks); }
  int64_t pixel_frames() const { return pixel_frames_of(layout_.latents[1]); }
  int64_t tile_count() const { return std::ssize(tiles()); }

  // Settles on the largest tiles that fit or, if none do, on those that need the least, and adds them to the plan. The
  // caller holds `host_bytes` meanwhile.
  void plan(Planner& planner, int64_t host_bytes, bool may_cut = true);

  // Codes the whole clip. What must wait on disk goes beside `output`. Progress counts the frames that the tiles give,
  // while the sink can't yet see them.
  void run(Networks& networks, const FrameSource& source, const std::string& output, const ProgressSink& progress,
           const FrameSink& sink) const;

  // Gives a sink that takes the clip's frames as they come, and codes them whole.
  FrameSink start(Networks& networks, FrameSink sink) const;

 private:
  int64_t pixel_frames_of(int64_t latent_frames) const { return (latent_frames - 1) * layout_.time_stride + 1; }
  int64_t inputs_of(int64_t latent_frames) const { return decodes_ ? latent_frames : pixel_frames_of(latent_frames); }
  int64_t outputs_of(int64_t latent_frames) const { return decodes_ ? pixel_frames_of(latent_frames) : latent_frames; }
  Tile whole_frame() const { return {{{0, layout_.latents[2]}, {0, layout_.latents[3]}}}; }
  std::vector<Span> spans_along(size_t axis) const;
  std::vector<Tile> tiles() const;
  Planner::Usage trace(Planner& planner, int64_t host_bytes) const;
  Work trace_clip(Planner& planner, const Tile& tile, int64_t tiles, int64_t latent_frames) const;

  std::shared_ptr<const VideoCodec> codec_;
  VideoCodec::Layout layout_;
  bool decodes_;
  int64_t side_;  // No tile is longer than this, in latents.
};

// Makes a silent video with a family's decoder. A family with audio adds that.
class TiledDecoding : public Decoding {
 public:
  TiledDecoding(std::shared_ptr<const VideoCodec> decoder, const Latents& latents);

  VideoFormat format(double fps) const override;
  void plan(Planner& planner) override;
  void decode_frames(Networks& networks, const Latents& latents, const Hooks& hooks, const std::string& output,
                     const FrameSink& sink) const override;
  ChunkDecoder start_chunks(Networks& networks, const Hooks& hooks) const override;

 private:
  TiledCodec codec_;
  int64_t chunk_frames_;  // It is 0 unless the job is running chunk by chunk.
};

}  // namespace mutoscope
