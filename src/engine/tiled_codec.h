#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>
#include "engine/encoding.h"
#include "engine/video_codec.h"

namespace mutoscope {

// A TiledCodec runs a codec in as many tiles as the memory requires. It starts with one tile, the whole frame.
class TiledCodec {
 public:
  enum class Direction : uint8_t { encode, decode };
  using FrameSink = VideoCodec::FrameSink;

  TiledCodec(std::shared_ptr<const VideoCodec> codec, Direction direction);

  const VideoCodec::Layout& layout() const { return layout_; }
  AnyNetwork& network(Networks& networks) const { return codec_->network(networks); }
  int64_t pixel_frames() const { return pixel_frames_of(layout_.latents[1]); }
  int64_t tile_count() const { return std::ssize(tiles()); }

  // The plan gets the largest tiles that fit or, if none do, the tiles that need the least memory. The caller holds
  // `host_bytes` while the codec runs.
  void plan(Planner& planner, int64_t host_bytes, bool may_cut = true);

  // `run` encodes or decodes the whole clip, and each tile asks the source for every frame again. Temporary files go
  // beside `output`. Progress counts the frames that the tiles produce before the sink can see them.
  void run(Networks& networks, const FrameSource& source, const std::string& output, const ProgressSink& progress,
           const FrameSink& sink) const;

  // The returned sink takes the clip's frames as they come, and encodes or decodes them without tiling.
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

// A TiledEncoding runs a family's encoder.
class TiledEncoding final : public Encoding {
 public:
  explicit TiledEncoding(std::shared_ptr<const VideoCodec> encoder)
      : codec_(std::move(encoder), TiledCodec::Direction::encode) {}

  int64_t tile_count() const { return codec_.tile_count(); }

  void plan(Planner& planner, int64_t host_bytes) override;
  void encode(Networks& networks, const FrameSource& frames, const Tensor& latents, const std::string& output,
              const ProgressSink& progress) const override;

 private:
  TiledCodec codec_;
};

// A TiledDecoding makes a silent video with a family's decoder. A family with audio adds the audio itself.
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
  int64_t chunk_frames_;  // The count is 0 unless the job is running chunk by chunk.
};

}  // namespace mutoscope
