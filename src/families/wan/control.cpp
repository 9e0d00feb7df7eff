#include "families/wan/control.h"

#include <algorithm>
#include <utility>

#include "engine/images.h"
#include "families/wan/codecs.h"
#include "formats/bilinear.h"
#include "formats/disk_tensor.h"

namespace mutoscope::wan {
namespace {

constexpr float kGrey = 0;
constexpr float kWhite = 1;

Tensor filled(const Shape& shape, float value) {
  Tensor tensor = Tensor::empty(shape);
  std::ranges::fill(tensor.floats(), value);
  return tensor;
}

// The whole image goes in the middle of a white frame. diffusers first scales it down to a multiple of `stride`.
Tensor framed_in_white(Tensor image, int64_t width, int64_t height, int64_t stride) {
  if (image.is_placeholder()) return Tensor::placeholder({height, width, 3});
  const auto on_grid = [stride](int64_t side) { return side < stride ? side : side - side % stride; };
  image = resized(image, on_grid(image.size(1)), on_grid(image.size(0)), Filter::lanczos);
  const double scale = std::min(static_cast<double>(height) / static_cast<double>(image.size(0)),
                                static_cast<double>(width) / static_cast<double>(image.size(1)));
  const auto centred = [scale](int64_t side, int64_t room) {
    const int64_t length = std::max<int64_t>(static_cast<int64_t>(static_cast<double>(side) * scale), 1);
    return Span{(room - length) / 2, length};
  };
  const Span rows = centred(image.size(0), height);
  const Span columns = centred(image.size(1), width);
  Tensor frame = filled({height, width, 3}, kWhite);
  copy_elements(interpolated(image, columns.count, rows.count), block_of(frame, rows, columns));
  return frame;
}

// The frame keeps its pixels where the mask is white, or else where it is black, and is grey elsewhere.
Tensor masked(const Tensor& frame, const Tensor& mask, bool keeps_white) {
  Tensor result = Tensor::empty(frame.shape());
  std::ranges::transform(
      frame.floats(), mask.floats(), result.floats().begin(),
      [keeps_white](float pixel, float level) { return (level > kGrey) == keeps_white ? pixel : kGrey; });
  return result;
}

Tensor channels_first(const Tensor& frames) { return frames.permute({1, 0, 2, 3}); }

}  // namespace

Tensor Control::for_window(const Window& window, const Tensor& past) const {
  const Span span{frames.size(0) == window.latents.count ? 0 : window.latents.start, window.latents.count};
  const int64_t first = references.size(0);
  const Shape shape{frames.size(1), first + span.count, frames.size(2), frames.size(3)};
  if (frames.is_placeholder()) return Tensor::placeholder(shape);
  Tensor control = Tensor::empty(shape);
  for (int64_t i = 0; i < first; ++i) copy_elements(references[i], control.select(1, i));
  copy_in_pieces(channels_first(frames.slice(0, span.start, span.stop())), control.slice(1, first, shape[1]), 1);
  if (!past) return control;
  const int64_t channels = past.size(0);
  const Tensor known = control.slice(1, first, first + past.size(1));
  // Nothing is made anew in these frames, and if the clip keeps nothing, its kept part has the grey that says so.
  if (keeps_nothing) copy_elements(known.slice(0, 0, channels), known.slice(0, channels, 2 * channels));
  copy_elements(past, known.slice(0, 0, channels));
  const Tensor mask = known.slice(0, 2 * channels, shape[0]);
  copy_elements(Tensor::zeros(mask.shape()), mask);
  return control;
}

ControlEncoder::ControlEncoder(const Variant& variant, Settings& settings, NoteSink note)
    : config_(VaeEncoderConfig::read(variant.model().config("vae"))),
      channels_(variant.transformer(Expert::high_noise).control_channels),
      latents_{settings.latents[0],
               settings.timeline.footage->control ? settings.timeline.latent_frames() : settings.latents[1],
               settings.latents[2], settings.latents[3]},
      pixels_{settings.timeline.time.frames_in(latents_[1] - 1), *settings.request.height, *settings.request.width},
      footage_(settings.timeline.footage),
      mask_(footage_->control ? footage_->mask : nullptr),
      references_(std::exchange(settings.references, {})),
      video_encoding_(make_encoder(config_, latents_)),
      image_encoding_(make_encoder(config_, {latents_[0], 1, latents_[2], latents_[3]})),
      note_(std::move(note)) {
  const int64_t stride = config_.vae.space_stride();
  const int64_t made = 2 * config_.vae.channels + stride * stride;
  variant.model().require_fit(made == channels_, "transformer and vae",
                              concat("their controls have ", channels_, " and ", made, " channels"));
  for (Tensor& image : references_) image = framed_in_white(image, pixels_[2], pixels_[1], stride);
  std::ranges::reverse(references_);  // The last one that was given comes first.
}

Control ControlEncoder::plan(Planner& planner) {
  const int64_t references = std::ssize(references_);
  // The host holds a frame of the clip and one of the mask, as they are read and as they are fitted.
  int64_t held = (references + 3) * f32_bytes({pixels_[1], pixels_[2], 3}) + f32_bytes(shape_of(references + 1));
  for (const std::shared_ptr<Clip>& clip : {footage_->control, mask_})
    held += clip ? 2 * f32_bytes({clip->height(), clip->width(), 3}) : 0;
  video_encoding_.plan(planner, held);
  // One frame takes less memory than a clip, so it may need tiles only if the clip does.
  if (references > 0 && video_encoding_.tile_count() > 1) image_encoding_.plan(planner, held);
  return {Tensor::placeholder(shape_of(latents_[1])), Tensor::placeholder(shape_of(references)), !mask_};
}

Control ControlEncoder::encode(Networks& networks, const std::string& output, const ProgressSink& progress) const {
  note_tiles(video_encoding_, note_);
  const int64_t references = std::ssize(references_);
  Control control{disk_tensor(shape_of(latents_[1]), output), Tensor::zeros(shape_of(references)), !mask_};
  const auto half_of = [this](const Tensor& frames, int64_t part) {
    return channels_first(frames.slice(1, part * latents_[0], (part + 1) * latents_[0]));
  };
  int64_t done = 0;  // This counts latent frames.
  const auto run = [&](const Encoding& encoding, const FrameSource& source, const Tensor& latents) {
    encoding.encode(networks, source, latents, output, [&](double share) {
      progress((static_cast<double>(done) + share * static_cast<double>(latents.size(1))) /
               static_cast<double>(video_passes() * latents_[1] + references));
    });
    done += latents.size(1);
  };

  const FrameSource video = fitted_frames(footage_->control, kGrey);
  const FrameSource mask = fitted_frames(mask_, kWhite);
  for (int64_t part = 0; part < video_passes(); ++part) {
    const FrameSource source = [&](int64_t index) { return masked(video(index), mask(index), part == 1); };
    // Without a mask nothing is kept, so that pass has no need to read the clip.
    run(video_encoding_, part == 0 && !mask_ ? fitted_frames(nullptr, kGrey) : source, half_of(control.frames, part));
  }
  if (video_passes() == 1) copy_in_pieces(half_of(control.frames, 0), half_of(control.frames, 1), 1);
  write_mask(mask, control.frames.slice(1, 2 * latents_[0], channels_));
  for (int64_t i = 0; i < references; ++i)
    run(image_encoding_, [&](int64_t) { return references_[i]; }, half_of(control.references.slice(0, i, i + 1), 0));
  return control;
}

// One image stands for all frames. Without a clip, every pixel is `blank`.
FrameSource ControlEncoder::fitted_frames(const std::shared_ptr<Clip>& clip, float blank) const {
  if (clip) return footage_->frames_of(clip, pixels_[2], pixels_[1]);
  return [still = filled({pixels_[1], pixels_[2], 3}, blank)](int64_t) { return still; };
}

// `cells` is [frames, stride * stride, height, width]. Each latent takes its cell of the nearest frame's red, in 0..1.
void ControlEncoder::write_mask(const FrameSource& mask, const Tensor& cells) const {
  const int64_t stride = config_.vae.space_stride();
  for (int64_t i = 0; i < latents_[1]; ++i) {
    const Tensor red = mask((2 * i + 1) * pixels_[0] / (2 * latents_[1])).select(2, 0);
    const Tensor cut = red.unflatten(1, {latents_[3], stride}).unflatten(0, {latents_[2], stride});
    copy_elements(cut.permute({1, 3, 0, 2}), cells[i].unflatten(0, {stride, stride}));
    const std::span<float> levels = cells[i].floats();
    for (float& level : levels) level = (level + 1) / 2;
    drop_pages(cells);
  }
}

}  // namespace mutoscope::wan
