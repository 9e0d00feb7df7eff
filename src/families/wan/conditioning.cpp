#include "families/wan/conditioning.h"

#include <algorithm>
#include "engine/images.h"
#include "families/wan/codecs.h"

namespace mutoscope::wan {
namespace {

Network<ClipEncoder>& clip_of(Networks& networks) { return networks.get<ClipEncoder>("image_encoder"); }

const std::string& path_of(const Request& request, size_t image) {
  return image == 0 ? request.init_image : request.end_image;
}

// The result is empty for a model that does not see images through CLIP.
std::optional<ClipProcessor> clip_processor_of(const Variant& variant) {
  const TransformerConfig transformer = variant.transformer(Expert::high_noise);
  if (transformer.image_width == 0) return std::nullopt;
  const ModelFolder& model = variant.model();
  if (!model.has("image_encoder")) {
    throw InputError(model.folder().path() +
                     ": has no image_encoder, the CLIP model through which Wan 2.1 sees the image. Give one with "
                     "--clip_vision");
  }
  const ClipConfig clip = ClipConfig::read(model.config("image_encoder"));
  model.require_fit(clip.width == transformer.image_width, "image_encoder and transformer",
                    concat("their image widths are ", clip.width, " and ", transformer.image_width));
  model.require_fit(transformer.image_positions == 0 || transformer.image_positions == 2 * clip.tokens(),
                    "image_encoder and transformer",
                    concat("they have ", 2 * clip.tokens(), " and ", transformer.image_positions, " image tokens"));
  constexpr std::string_view kConfig = "preprocessor_config.json";
  const Folder folder = model.part("image_processor");
  return model.has_file(folder, kConfig) ? ClipProcessor(clip.side, Json::parse(model.held_file(folder, kConfig)))
                                         : ClipProcessor(clip.side);
}

// CLIP must see what the video shows. If nothing is cropped or padded, CLIP gets the original image, as in diffusers.
Tensor seen_by_clip(const Tensor& image, const Tensor& frame, Fit fit) {
  const auto [x, y] = placement_of(image.size(1), image.size(0), frame.size(1), frame.size(0), fit);
  return x.scaled == frame.size(1) && y.scaled == frame.size(0) ? image : frame;
}

// The tensors are concatenated along the first axis.
Tensor joined(const Tensor& first, const Tensor& second) {
  Shape shape = first.shape();
  shape[0] += second.size(0);
  if (second.is_placeholder()) return Tensor::placeholder(shape);
  Tensor both = Tensor::empty(shape);
  std::ranges::copy(second.floats(), std::ranges::copy(first.floats(), both.floats().begin()).out);
  return both;
}

}  // namespace

Tensor Condition::input_for(const Tensor& latents) const { return channels ? joined(latents, channels) : latents; }

int64_t Condition::bytes() const {
  int64_t total = 0;
  for (const Tensor& part : {first_frame, channels, features, control}) total += part ? part.bytes() : 0;
  return total;
}

Conditioner::Conditioner(const Variant& variant, Settings& settings, NoteSink note)
    : config_(VaeEncoderConfig::read(variant.model().config("vae"))),
      pins_first_frame_(!variant.is_i2v()),
      holds_first_frame_(variant.is_5b()),
      encoded_{settings.latents[0], pins_first_frame_ ? 1 : settings.latents[1], settings.latents[2],
               settings.latents[3]},
      timeline_(settings.timeline),
      processor_(clip_processor_of(variant)),
      takes_footage_(settings.request.init_image.empty()),
      vae_(make_encoder(config_, encoded_)),
      note_(std::move(note)),
      last_window_(Tensor::placeholder(encoded_)),
      other_windows_(last_window_),
      has_last_image_(!settings.request.end_image.empty()) {
  variant.model().require_fit(pins_first_frame_ || config_.vae.time_stride() == TransformerConfig::kMaskChannels,
                              "transformer and vae", "they put different numbers of frames in a latent");

  const Request& request = settings.request;
  for (const Tensor& image : std::exchange(settings.images, {})) {
    const std::string& path = path_of(request, frames_.size());
    frames_.push_back(fitted(image, request, path, note_));
    if (processor_) for_clip_.push_back((*processor_)(seen_by_clip(image, frames_.back(), fit_of(request)), path));
  }
  // The decoder's last frame depends little on latent frames before these.
  constexpr int64_t kDecodedLatents = 4;
  if (const Tensor& saved = timeline_.footage->saved.video)
    decoded_end_.emplace(codecs_of(variant.model(), settings.space_stride).decoder, saved,
                         std::min(saved.size(1), kDecodedLatents));
}

void Conditioner::plan(Planner& planner) {
  if (decoded_end_) decoded_end_->plan(planner);
  if (!for_clip_.empty()) {
    auto& clip = clip_of(planner.networks());
    features_ = clip.model.encode(for_clip_);
    planner.record(clip, planner.take_work(), features_.bytes() + std::ssize(frames_) * frames_[0].bytes());
  }
  // The encoding itself counts two frames, which here are the first image and the grey one.
  vae_.plan(planner, (std::ssize(frames_) - 1) * frames_[0].bytes() + 3 * f32_bytes(encoded_));
}

void Conditioner::encode(Networks& networks, const std::string& output, const ProgressSink& progress) {
  progress(0);
  if (takes_footage_) take_first_frame(networks, output);
  if (!for_clip_.empty()) {
    features_ = clip_of(networks).model.encode(for_clip_);
    release_encoder(clip_of(networks));
    check_encoded(features_, "CLIP model");
  }
  note_tiles(vae_, note_);
  const bool runs_twice = has_last_image_ && timeline_.count() > 1;
  last_window_ =
      run_vae(networks, has_last_image_, output, [&](double done) { progress(runs_twice ? done / 2 : done); });
  other_windows_ =
      runs_twice ? run_vae(networks, false, output, [&](double done) { progress((1 + done) / 2); }) : last_window_;
  frames_.clear();
  for_clip_.clear();
}

void Conditioner::take_first_frame(Networks& networks, const std::string& output) {
  const Footage& footage = *timeline_.footage;
  const auto [width, height] = std::pair(frames_[0].size(1), frames_[0].size(0));
  if (decoded_end_) {
    decoded_end_->decode(networks, output);
    frames_[0] = decoded_end_->frame(decoded_end_->count() - 1, width, height);
  } else if (footage.past_clip) {
    frames_[0] = footage.frames_of(footage.past_clip, width, height)(footage.past_clip->frames() - 1);
  } else {
    frames_[0] = footage.frames_of(footage.init, width, height)(0);
  }
  if (processor_) for_clip_[0] = (*processor_)(frames_[0], "the clip's frame");
}

// The mask has one channel for each video frame in a latent frame, and is 1 where that frame is given. All channels of
// the first latent frame stand for the first image. A past takes that image's place, as latents.
Condition Conditioner::for_window(const Window& window, const Tensor& past) const {
  const Tensor& encoded = window.is_last ? last_window_ : other_windows_;
  // Fun Inpaint 5B takes I2V's channels, and also holds the first frame as TI2V does.
  const Tensor first_frame = (pins_first_frame_ || holds_first_frame_) && !past ? encoded.slice(1, 0, 1) : Tensor();
  if (pins_first_frame_) return {.first_frame = first_frame};
  const Shape shape{TransformerConfig::kMaskChannels, encoded_[1], encoded_[2], encoded_[3]};
  if (encoded.is_placeholder()) return {first_frame, joined(Tensor::placeholder(shape), encoded), features_};
  const Tensor mask = Tensor::zeros(shape);
  const int64_t given = past ? past.size(1) : 1;
  for (int64_t channel = 0; channel < shape[0]; ++channel)
    std::ranges::fill(mask[channel].slice(0, 0, given).floats(), 1.0F);
  if (has_last_image_ && window.is_last) std::ranges::fill(mask[shape[0] - 1][shape[1] - 1].floats(), 1.0F);
  const Tensor channels = joined(mask, encoded);
  if (past) copy_elements(past, channels.slice(0, shape[0], channels.size(0)).slice(1, 0, given));
  return {first_frame, channels, features_};
}

// The VAE encodes a clip that has the images at its ends, and is grey elsewhere.
Tensor Conditioner::run_vae(Networks& networks, bool with_last, const std::string& output,
                            const ProgressSink& progress) const {
  const int64_t last = (encoded_[1] - 1) * config_.vae.time_stride();
  const Tensor grey = zeros_like(frames_[0]);
  const auto frame_at = [&](int64_t index) {
    if (index == 0) return frames_[0];
    return with_last && index == last ? frames_[1] : grey;
  };
  Tensor encoded = Tensor::empty(encoded_);
  vae_.encode(networks, frame_at, encoded, output, progress);
  return encoded;
}

}  // namespace mutoscope::wan
