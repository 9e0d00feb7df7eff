#include "families/wan/conditioning.h"

#include <algorithm>
#include "engine/images.h"
#include "families/wan/codecs.h"
#include "families/wan/networks/image_encoder.h"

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
      encoded_{settings.latents[0], pins_first_frame_ ? 1 : settings.latents[1], settings.latents[2],
               settings.latents[3]},
      vae_(make_encoder(config_, encoded_)),
      note_(std::move(note)) {
  variant.model().require_fit(pins_first_frame_ || config_.vae.time_stride() == TransformerConfig::kMaskChannels,
                              "transformer and vae", "they put different numbers of frames in a latent");

  const std::optional<ClipProcessor> processor = clip_processor_of(variant);
  const Request& request = settings.request;
  for (const Tensor& image : std::exchange(settings.images, {})) {
    const std::string& path = path_of(request, frames_.size());
    frames_.push_back(fitted(image, request, path, note_));
    if (processor) for_clip_.push_back((*processor)(seen_by_clip(image, frames_.back(), fit_of(request)), path));
  }
}

Condition Conditioner::plan(Planner& planner) {
  Tensor features;
  if (!for_clip_.empty()) {
    auto& clip = clip_of(planner.networks());
    features = clip.model.encode(for_clip_);
    planner.record(clip, planner.take_work(), features.bytes() + std::ssize(frames_) * frames_[0].bytes());
  }
  // The encoding itself counts two frames, which here are the first image and the grey one.
  vae_.plan(planner, (std::ssize(frames_) - 1) * frames_[0].bytes() + 3 * f32_bytes(encoded_));
  return condition_of(Tensor::placeholder(encoded_), features);
}

Condition Conditioner::encode(Networks& networks, const std::string& output, const ProgressSink& progress) const {
  progress(0);
  Tensor features;
  if (!for_clip_.empty()) {
    features = clip_of(networks).model.encode(for_clip_);
    release_encoder(clip_of(networks));
    check_encoded(features, "CLIP model");
  }
  return condition_of(run_vae(networks, output, progress), features);
}

// The mask has one channel for each video frame in a latent frame, and is 1 where that frame is given. All channels of
// the first latent frame stand for the first image.
Condition Conditioner::condition_of(const Tensor& encoded, const Tensor& features) const {
  if (pins_first_frame_) return {.first_frame = encoded};
  const Shape shape{TransformerConfig::kMaskChannels, encoded_[1], encoded_[2], encoded_[3]};
  if (encoded.is_placeholder()) return {.channels = joined(Tensor::placeholder(shape), encoded), .features = features};
  const Tensor mask = Tensor::zeros(shape);
  for (int64_t channel = 0; channel < shape[0]; ++channel) std::ranges::fill(mask[channel][0].floats(), 1.0F);
  if (frames_.size() == 2) std::ranges::fill(mask[shape[0] - 1][shape[1] - 1].floats(), 1.0F);
  return {.channels = joined(mask, encoded), .features = features};
}

// The VAE encodes a clip that has the images at its ends, and is grey elsewhere.
Tensor Conditioner::run_vae(Networks& networks, const std::string& output, const ProgressSink& progress) const {
  note_tiles(vae_, note_);
  const int64_t last = (encoded_[1] - 1) * config_.vae.time_stride();
  const Tensor grey = zeros_like(frames_[0]);
  const auto frame_at = [&](int64_t index) {
    if (index == 0) return frames_[0];
    return frames_.size() == 2 && index == last ? frames_[1] : grey;
  };
  Tensor encoded = Tensor::empty(encoded_);
  vae_.encode(networks, frame_at, encoded, output, progress);
  return encoded;
}

}  // namespace mutoscope::wan
