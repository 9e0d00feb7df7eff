#pragma once

#include <memory>

#include "engine/footage.h"

namespace mutoscope {

// A family's encoder takes the shape of the latents that it is to give: [channels, frames, height, width].
using EncodingMaker = std::function<std::unique_ptr<Encoding>(const Shape& latents)>;

// The result is a disk tensor of this shape, [channels, frames, height, width], that is stored frame by frame.
Tensor disk_latents(const Shape& shape, const std::string& output);
// The result is a copy of some frames or moments, along axis 1, of latents that may be on disk or a placeholder.
Tensor part_of(const Tensor& latents, Span span);

// An EncodedClip is a clip's latents. They are placeholders until `encode` has run, and are then on disk.
class EncodedClip {
 public:
  // There is no clip.
  EncodedClip() = default;
  // These latents exist, and need no encoder.
  explicit EncodedClip(Tensor latents) : latents_(std::move(latents)) {}
  EncodedClip(const EncodingMaker& encoder, const Shape& latents, FrameSource frames)
      : encoding_(encoder(latents)), frames_(std::move(frames)), latents_(Tensor::placeholder(latents)) {}

  // The result is the past of `footage`, if it has one. `frame` is [channels, any, height, width] in latents.
  static EncodedClip past_of(const Footage& footage, const EncodingMaker& encoder, Shape frame, int64_t space_stride);

  void plan(Planner& planner, int64_t host_bytes) const;
  void encode(Networks& networks, const std::string& output, const ProgressSink& progress);
  // A chunk-by-chunk job emits its past before its own chunks.
  void emit(const Chunking& chunking, const Hooks& hooks) const;
  const Tensor& latents() const { return latents_; }

 private:
  std::shared_ptr<Encoding> encoding_;
  FrameSource frames_;
  Tensor latents_;
};

// A DecodedEnd is the last frames of saved latents, for a model that must also see them as pixels.
class DecodedEnd {
 public:
  using DecodingMaker = std::function<std::unique_ptr<Decoding>(const Latents&)>;

  DecodedEnd(const DecodingMaker& decoder, const Tensor& saved, int64_t latent_frames);

  int64_t count() const { return decoding_->format(1).frames; }
  void plan(Planner& planner) const { decoding_->plan(planner); }
  void decode(Networks& networks, const std::string& output);
  // The result is f32 [height, width, 3] in -1..1.
  Tensor frame(int64_t index, int64_t width, int64_t height) const;

 private:
  Tensor latents_;
  std::shared_ptr<Decoding> decoding_;
  Tensor frames_;  // They are on disk.
};

}  // namespace mutoscope
