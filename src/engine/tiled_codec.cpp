#include "engine/tiled_codec.h"

#include <algorithm>
#include <optional>
#include "core/text.h"
#include "formats/disk_frame_buffer.h"
#include "formats/disk_tensor.h"

namespace mutoscope {
namespace {

Shape clip_of(int64_t frames, const Shape& frame) { return {frames, frame[0], frame[1], frame[2]}; }

Frames in_order(const Ops& ops, int64_t count, FrameSource source) {
  return [&ops, count, source = std::move(source), next = int64_t{0}]() mutable {
    ops.check_for_stop();
    return next < count ? source(next++) : Tensor();
  };
}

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
  const std::string name = concat(decodes_ ? "decode " : "encode ", to_string(layout_.latents));
  const int64_t whole = std::max(layout_.latents[2], layout_.latents[3]);
  const std::optional<int64_t> pinned = may_cut ? planner.pinned_side(name) : std::nullopt;
  side_ = std::min(std::max(pinned.value_or(whole), layout_.smallest_tile), whole);
  may_cut = may_cut && !pinned;
  Planner::Usage least = trace(planner, host_bytes);
  for (TiledCodec smaller = *this; may_cut && !planner.fits(least) && smaller.side_ > layout_.smallest_tile;) {
    smaller.side_ = std::max(smaller.side_ - ceil_div(smaller.side_, 4), layout_.smallest_tile);
    const Planner::Usage usage = smaller.trace(planner, host_bytes);
    if (usage.network.peak_bytes < least.network.peak_bytes) std::tie(least, side_) = std::tie(usage, smaller.side_);
  }
  planner.note_side(name, side_);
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
  Ops& ops = networks.ops();
  const auto frames = [&](int64_t count, const Shape& features) {
    return in_order(ops, count, [&, features](int64_t) {
      return features.empty() ? Tensor::placeholder(decodes_ ? latent : layout_.pixels)
                              : ops.empty(features, DType::f32);
    });
  };
  const FrameSink nowhere = [](const Tensor&) {};
  const int64_t inputs = inputs_of(latent_frames);
  if (tiles == 1) {
    codec_->run_whole(networks, tile, latent_frames, frames(inputs, {}), nowhere);
    return planner.take_work();
  }
  codec_->run_tile(networks, tile, latent_frames, frames(codec_->frames_before_tiles(inputs), layout_.features_before),
                   nowhere);
  const Work tiled = planner.take_work() * static_cast<double>(tiles);
  codec_->run_before_tiles(networks, latent_frames, frames(inputs, {}), nowhere);
  codec_->run_after_tiles(networks, frames(outputs_of(latent_frames), layout_.features_after), nowhere);
  return tiled + planner.take_work();
}

TiledCodec::FrameSink TiledCodec::start(Networks& networks, FrameSink sink) const {
  return codec_->before_tiles(networks, codec_->start_tile(networks, whole_frame(), layout_.latents[1],
                                                           codec_->after_tiles(networks, std::move(sink))));
}

// A tile goes through the whole clip before the next starts, so the frames are put together on disk.
void TiledCodec::run(Networks& networks, const FrameSource& source, const std::string& output,
                     const ProgressSink& progress, const FrameSink& sink) const {
  Ops& ops = networks.ops();
  const int64_t latent_frames = layout_.latents[1];
  const int64_t inputs = inputs_of(latent_frames);
  const int64_t tile_inputs = codec_->frames_before_tiles(inputs);
  const int64_t outputs = outputs_of(latent_frames);
  const std::vector<Tile> all = tiles();
  if (all.size() == 1) return codec_->run_whole(networks, all[0], latent_frames, in_order(ops, inputs, source), sink);

  std::optional<DiskFrameBuffer> shared;
  if (!layout_.features_before.empty()) {
    shared.emplace(output, clip_of(tile_inputs, layout_.features_before));
    int64_t index = 0;
    codec_->run_before_tiles(networks, latent_frames, in_order(ops, inputs, source),
                             [&](const Tensor& features) { shared->place(ops.download(features), index++, 0, 0); });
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
    codec_->run_tile(networks, tile, latent_frames, in_order(ops, tile_inputs, tile_source), place);
  }

  const auto joined_frame = [&](int64_t index) {
    const Tensor whole = joined.frame(index);
    if (gives_features) return ops.upload(whole);
    return gives_latents ? whole.permute({2, 0, 1}) : whole;
  };
  codec_->run_after_tiles(networks, in_order(ops, outputs, joined_frame), sink);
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
  // A chunk's frames wait for its last. Otherwise the clip's latents wait.
  const int64_t waiting_bytes =
      chunk_frames_ > 0 ? chunk_frames_ * layout.time_stride * frame_bytes : resident_bytes(layout.latents);
  codec_.plan(planner, waiting_bytes + 2 * frame_bytes, chunk_frames_ == 0);
}

void TiledDecoding::decode_frames(Networks& networks, const Latents& latents, const Hooks& hooks,
                                  const std::string& output, const FrameSink& sink) const {
  hooks.load(codec_.network(networks));
  const auto latent_frame = [&](int64_t index) {
    drop_pages(latents.video);
    return latents.video.select(1, index);
  };
  codec_.run(networks, latent_frame, output, hooks.progress, sink);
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
