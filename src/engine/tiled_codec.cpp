#include "engine/tiled_codec.h"

#include <algorithm>
#include <optional>
#include "formats/disk_frame_buffer.h"
#include "formats/disk_tensor.h"

namespace mutoscope {
namespace {

Shape clip_of(int64_t frames, const Shape& frame) { return {frames, frame[0], frame[1], frame[2]}; }

}  // namespace

TiledCodec::TiledCodec(std::shared_ptr<const VideoCodec> codec, Direction direction)
    : codec_(std::move(codec)),
      layout_(codec_->layout()),
      decodes_(direction == Direction::decode),
      side_(std::max(layout_.latents[2], layout_.latents[3])) {}

// The spans are as even as they can be, and the last is among the longest.
std::vector<Span> TiledCodec::spans_along(size_t axis) const {
  const int64_t size = layout_.latents[2 + axis];
  const int64_t count = ceil_div(size, side_);
  std::vector<Span> spans(count);
  for (int64_t i = 0; i < count; ++i) spans[i] = {size * i / count, size * (i + 1) / count - size * i / count};
  return spans;
}

std::vector<Tile> TiledCodec::tiles() const {
  std::vector<Tile> all;
  for (const Span& rows : spans_along(0)) {
    for (const Span& columns : spans_along(1)) all.push_back({rows, columns});
  }
  return all;
}

void TiledCodec::plan(Planner& planner, int64_t host_bytes, bool may_cut) {
  side_ = std::max(layout_.latents[2], layout_.latents[3]);
  Planner::Usage least = trace(planner, host_bytes);
  for (TiledCodec smaller = *this; may_cut && !planner.fits(least) && smaller.side_ > layout_.smallest_tile;) {
    smaller.side_ = std::max(smaller.side_ - ceil_div(smaller.side_, 4), layout_.smallest_tile);
    const Planner::Usage usage = smaller.trace(planner, host_bytes);
    if (usage.network.peak_bytes < least.network.peak_bytes) std::tie(least, side_) = std::tie(usage, smaller.side_);
  }
  planner.add(least);
}

// The costliest tile stands for all: it is the largest, with context on as many sides as any has.
Planner::Usage TiledCodec::trace(Planner& planner, int64_t host_bytes) const {
  Tile tile;
  for (size_t axis = 0; axis < 2; ++axis) {
    const std::vector<Span> spans = spans_along(axis);
    const int64_t length = spans.back().count;
    tile[axis] = {spans.size() > 2 ? (layout_.latents[2 + axis] - length) / 2 : 0, length};
  }
  AnyNetwork& traced = network(planner.networks());
  traced.weights.load(Planner::ignore);
  const int64_t frames = layout_.latents[1];
  const int64_t settled = std::min(frames, layout_.frames_to_settle);
  Work work = trace_clip(planner, tile, tile_count(), settled);
  if (settled < frames) {
    const Work one_frame = work + trace_clip(planner, tile, tile_count(), settled - 1) * -1;
    work += one_frame * static_cast<double>(frames - settled);
  }
  for (const Shape& features : {layout_.features_before, layout_.features_after}) {
    if (tile_count() > 1 && !features.empty()) host_bytes += f32_bytes(features);
  }
  Planner::Usage usage = planner.measure(traced, work, host_bytes);
  usage.network.tiles = tile_count();
  return usage;
}

// The stages run as they do in `run`: all at once for a whole frame, and one after another for tiles.
Work TiledCodec::trace_clip(Planner& planner, const Tile& tile, int64_t tiles, int64_t latent_frames) const {
  Networks& networks = planner.networks();
  const Shape latent{layout_.latents[0], layout_.latents[2], layout_.latents[3]};
  const auto feed = [&](const FrameSink& stage, int64_t count, const Shape& features) {
    for (int64_t i = 0; i < count; ++i)
      stage(features.empty() ? Tensor::placeholder(decodes_ ? latent : layout_.pixels)
                             : networks.ops().empty(features, DType::f32));
    return planner.take_work();
  };
  const FrameSink nowhere = [](const Tensor&) {};
  const int64_t inputs = inputs_of(latent_frames);
  if (tiles == 1) {
    return feed(codec_->before_tiles(networks, codec_->start_tile(networks, tile, latent_frames,
                                                                  codec_->after_tiles(networks, nowhere))),
                inputs, {});
  }
  Work work = feed(codec_->before_tiles(networks, nowhere), inputs, {});
  work += feed(codec_->start_tile(networks, tile, latent_frames, nowhere), inputs, layout_.features_before) *
          static_cast<double>(tiles);
  return work + feed(codec_->after_tiles(networks, nowhere), outputs_of(latent_frames), layout_.features_after);
}

TiledCodec::FrameSink TiledCodec::start(Networks& networks, FrameSink sink) const {
  return codec_->before_tiles(networks, codec_->start_tile(networks, whole_frame(), layout_.latents[1],
                                                           codec_->after_tiles(networks, std::move(sink))));
}

// A tile goes through the whole clip before the next starts, so the frames are put together on disk.
void TiledCodec::run(Networks& networks, const FrameSource& source, const std::string& output,
                     const ProgressSink& progress, const FrameSink& sink) const {
  Ops& ops = networks.ops();
  const auto feed = [&ops](const FrameSink& stage, const FrameSource& frames, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      ops.check_for_stop();
      stage(frames(i));
    }
  };
  const int64_t inputs = inputs_of(layout_.latents[1]);
  const int64_t outputs = outputs_of(layout_.latents[1]);
  const std::vector<Tile> all = tiles();
  if (all.size() == 1) return feed(start(networks, sink), source, inputs);

  std::optional<DiskFrameBuffer> shared;
  if (!layout_.features_before.empty()) {
    shared.emplace(output, clip_of(inputs, layout_.features_before));
    int64_t index = 0;
    feed(codec_->before_tiles(networks,
                              [&](const Tensor& features) { shared->place(ops.download(features), index++, 0, 0); }),
         source, inputs);
  }
  const FrameSource tile_source = shared ? [&](int64_t index) { return ops.upload(shared->frame(index)); } : source;

  // An encoder with no last stage gives latents, whose channels come first.
  const bool gives_features = !layout_.features_after.empty();
  const bool gives_latents = !gives_features && !decodes_;
  Shape frame = gives_features ? layout_.features_after : layout_.pixels;
  if (gives_latents) frame = {layout_.latents[2], layout_.latents[3], layout_.latents[0]};
  const int64_t scale = frame[0] / layout_.latents[2];
  const DiskFrameBuffer joined(output, clip_of(outputs, frame));
  for (int64_t done = 0; const Tile& tile : all) {
    const auto place = [&](Tensor patch) {
      if (gives_features) patch = ops.download(patch);
      if (gives_latents) patch = convert(patch.permute({1, 2, 0}), DType::f32);
      joined.place(patch, done % outputs, tile[0].start * scale, tile[1].start * scale);
      progress(static_cast<double>(done++) / static_cast<double>(all.size()));
    };
    feed(codec_->start_tile(networks, tile, layout_.latents[1], place), tile_source, inputs);
  }

  const auto joined_frame = [&](int64_t index) {
    const Tensor whole = joined.frame(index);
    if (gives_features) return ops.upload(whole);
    return gives_latents ? whole.permute({2, 0, 1}) : whole;
  };
  feed(codec_->after_tiles(networks, sink), joined_frame, outputs);
}

// The host holds the frame that is being read, and the one before.
void TiledEncoding::plan(Planner& planner, int64_t host_bytes) {
  codec_.plan(planner, host_bytes + 2 * f32_bytes(codec_.layout().pixels));
}

void TiledEncoding::encode(Networks& networks, const FrameSource& frames, const Tensor& latents,
                           const std::string& output, const ProgressSink& progress) const {
  const auto show = [&](double done) { progress(done / static_cast<double>(latents.size(1))); };
  int64_t done = 0;
  codec_.run(networks, frames, output, show, [&](const Tensor& latent) {
    check_encoded(latent);
    copy_elements(latent, latents.select(1, done++));
    drop_pages(latents);
    if (tile_count() == 1 || done == latents.size(1)) show(static_cast<double>(done));
  });
  release_encoder(codec_.network(networks));
}

TiledDecoding::TiledDecoding(std::shared_ptr<const VideoCodec> decoder, const Latents& latents)
    : codec_(std::move(decoder), TiledCodec::Direction::decode),
      chunk_frames_(latents.video.is_placeholder() ? latents.chunking.later : 0) {}

VideoFormat TiledDecoding::format(double fps) const {
  const Shape& pixels = codec_.layout().pixels;
  return {.width = pixels[1], .height = pixels[0], .frames = codec_.pixel_frames(), .fps = fps};
}

// Between chunks every tile would keep its history, so tiles would save nothing there.
void TiledDecoding::plan(Planner& planner) {
  const VideoCodec::Layout& layout = codec_.layout();
  const int64_t frame_bytes = f32_bytes(layout.pixels);
  const AudioFormat audio = format(1).audio;
  // A chunk's frames wait for its last. A whole clip's latents wait, and a decoder may hold a copy of them.
  const int64_t waiting_bytes =
      chunk_frames_ > 0 ? chunk_frames_ * layout.time_stride * frame_bytes : 2 * f32_bytes(layout.latents);
  codec_.plan(planner, waiting_bytes + 2 * frame_bytes + f32_bytes({audio.channels, audio.samples}),
              chunk_frames_ == 0);
}

void TiledDecoding::decode_frames(Networks& networks, const Latents& latents, const Hooks& hooks,
                                  const std::string& output, const FrameSink& sink) const {
  hooks.load(codec_.network(networks));
  codec_.run(networks, [&](int64_t index) { return latents.video.select(1, index); }, output, hooks.progress, sink);
}

Decoding::ChunkDecoder TiledDecoding::start_chunks(Networks& networks, const Hooks& hooks) const {
  hooks.load(codec_.network(networks));
  // Each chunk brings its own sink.
  const auto current = std::make_shared<FrameSink>();
  return [current, take = codec_.start(networks, [current](const Tensor& frame) { (*current)(frame); })](
             const Tensor& latents, const FrameSink& sink) {
    *current = sink;
    for (int64_t i = 0; i < latents.size(1); ++i) take(latents.select(1, i));
  };
}

}  // namespace mutoscope
