#include "engine/encoded_clip.h"

#include <algorithm>

#include "formats/disk_tensor.h"

namespace mutoscope {

Tensor disk_latents(const Shape& shape, const std::string& output) {
  return disk_tensor({shape[1], shape[0], shape[2], shape[3]}, output).permute({1, 0, 2, 3});
}

Tensor part_of(const Tensor& latents, Span span) {
  Tensor part = convert(latents.slice(1, span.start, span.stop()), DType::f32);
  drop_pages(latents);
  return part;
}

EncodedClip EncodedClip::past_of(const Footage& footage, const EncodingMaker& encoder, Shape frame,
                                 int64_t space_stride) {
  if (footage.saved.video || !footage.past_clip) return EncodedClip(footage.saved.video);
  frame[1] = footage.past_latents;
  return {
      encoder, frame,
      footage.frames_of(footage.past_clip, frame[3] * space_stride, frame[2] * space_stride, footage.first_frame())};
}

void EncodedClip::plan(Planner& planner, int64_t host_bytes) const {
  if (encoding_) encoding_->plan(planner, host_bytes);
}

void EncodedClip::encode(Networks& networks, const std::string& output, const ProgressSink& progress) {
  if (!encoding_) return;
  latents_ = disk_latents(latents_.shape(), output);
  encoding_->encode(networks, std::exchange(frames_, {}), latents_, output, progress);
}

void EncodedClip::emit(const Chunking& chunking, const Hooks& hooks) const {
  for (Span chunk{0, chunking.first}; latents_ && chunk.start < latents_.size(1);
       chunk = {chunk.stop(), chunking.later})
    hooks.emit(part_of(latents_, {chunk.start, std::min(chunk.count, latents_.size(1) - chunk.start)}));
}

DecodedEnd::DecodedEnd(const DecodingMaker& decoder, const Tensor& saved, int64_t latent_frames)
    : latents_(part_of(saved, {saved.size(1) - latent_frames, latent_frames})), decoding_(decoder({latents_})) {}

void DecodedEnd::decode(Networks& networks, const std::string& output) {
  const VideoFormat video = decoding_->format(1);
  frames_ = disk_tensor({video.frames, video.height, video.width, 3}, output);
  AnyNetwork* decoder = nullptr;
  Report::Cache unused;
  const Hooks hooks{.load = [&decoder](AnyNetwork& network) { (decoder = &network)->weights.load(Planner::ignore); },
                    .progress = Planner::ignore,
                    .cache = unused};
  int64_t done = 0;
  decoding_->decode_frames(networks, {latents_}, hooks, output, [&](const Tensor& frame) {
    if (!all_finite(frame)) throw RunError("the VAE gave NaN or infinity. Its weights may be damaged");
    std::ranges::transform(frame.floats(), frames_[done++].floats().begin(),
                           [](float value) { return std::clamp(value, -1.0F, 1.0F); });
    drop_pages(frames_);
  });
  if (decoder != nullptr) release_encoder(*decoder);
}

Tensor DecodedEnd::frame(int64_t index, int64_t width, int64_t height) const {
  const Tensor copy = convert(frames_[index], DType::f32);
  drop_pages(frames_);
  return resized(copy, width, height, Filter::lanczos);
}

}  // namespace mutoscope
