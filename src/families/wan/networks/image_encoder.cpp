#include "families/wan/networks/image_encoder.h"

#include <algorithm>

#include "core/text.h"
#include "formats/frames.h"
#include "formats/resize.h"
#include "layers/attention.h"
#include "layers/config_reading.h"
#include "mutoscope/error.h"

namespace mutoscope::wan {
namespace {

constexpr int64_t kLongestSide = 4096;

void read_colours(const Json& list, std::array<float, 3>& colours) {
  if (!list) return;
  if (list.size() != colours.size()) list.refuse("must have a number for each of red, green and blue");
  for (size_t i = 0; i < colours.size(); ++i) colours[i] = static_cast<float>(list.at(i).number());
}

// transformers 5 saves a CLIPVisionModel without the prefix.
Scope root_of(WeightSet& weights) {
  const bool bare = weights.checkpoint().tensors.contains("embeddings.class_embedding");
  return bare ? Scope(weights) : Scope(weights) / "vision_model";
}

}  // namespace

ClipConfig ClipConfig::read(const Json& config) {
  config["model_type"].require("clip_vision_model");
  config["hidden_act"].require("gelu");
  require_size(config["num_channels"], 3);
  const ClipConfig result{.width = config["hidden_size"].dimension_or(768),
                          .hidden = config["intermediate_size"].dimension_or(3072),
                          .layers = config["num_hidden_layers"].dimension_or(12),
                          .heads = config["num_attention_heads"].dimension_or(12),
                          .side = config["image_size"] ? config["image_size"].integer(1, kLongestSide) : 224,
                          .patch = config["patch_size"].dimension_or(32),
                          .eps = static_cast<float>(config["layer_norm_eps"].number_or(1e-5))};
  if (result.width % result.heads != 0) config["num_attention_heads"].refuse("must divide hidden_size");
  if (result.side % result.patch != 0) config["patch_size"].refuse("must divide image_size");
  return result;
}

ClipProcessor::ClipProcessor(int64_t side, const Json& config) : ClipProcessor(side) {
  constexpr int64_t kUsualSide = 224;
  constexpr int64_t kBicubic = 3;
  for (const char* step : {"do_resize", "do_rescale", "do_normalize"}) config[step].require(true);
  require_size(config["resample"], kBicubic);
  if (std::abs(config["rescale_factor"].number_or(1.0 / 255) * 255 - 1) > 1e-6)
    config["rescale_factor"].refuse("must be 1/255");
  read_colours(config["image_mean"], mean_);
  read_colours(config["image_std"], deviation_);
  if (std::ranges::min(deviation_) <= 0) config["image_std"].refuse("must be positive");

  // Older files give a size as one number.
  const auto length = [](const Json& size, const char* key) {
    const Json given = size.is_object() ? size[key] : size;
    return given ? given.integer(1, kLongestSide) : kUsualSide;
  };
  const Json size = config["size"];
  keeps_shape_ = !size.is_object() || size["shortest_edge"];
  width_ = length(size, keeps_shape_ ? "shortest_edge" : "width");
  height_ = length(size, keeps_shape_ ? "shortest_edge" : "height");
  const bool gives_square =
      config["do_center_crop"].boolean_or(true)
          ? length(config["crop_size"], "width") == side && length(config["crop_size"], "height") == side
          : !keeps_shape_ && width_ == side && height_ == side;
  if (!gives_square || std::min(width_, height_) < side) {
    config.refuse(concat("does not give the ", side, "x", side,
                         " images that the image encoder takes. Use the image_processor of the same model"));
  }
}

Tensor ClipProcessor::operator()(const Tensor& image, const std::string& path) const {
  const int64_t shorter = std::min(image.size(0), image.size(1));
  const int64_t width = keeps_shape_ ? width_ * image.size(1) / shorter : width_;
  const int64_t height = keeps_shape_ ? height_ * image.size(0) / shorter : height_;
  if (width * height > kLongestSide * kLongestSide)
    throw InputError(concat(path, ": is ", image.size(1), "x", image.size(0), ", which is too narrow. Crop it"));
  if (image.is_placeholder()) return Tensor::placeholder({side_, side_, 3});
  const int64_t top = (height - side_) / 2;
  const int64_t left = (width - side_) / 2;
  const Tensor whole = resized(image, width, height, Filter::bicubic);
  Tensor square = convert(whole.slice(0, top, top + side_).slice(1, left, left + side_), DType::f32);
  for (size_t i = 0; float& value : square.floats()) {
    const size_t colour = i++ % 3;
    value = ((value + 1) / 2 - mean_[colour]) / deviation_[colour];
  }
  return square;
}

ClipEncoder::Block::Block(const ClipConfig& config, const Scope& scope)
    : attention_norm(LearnedNorm::layer(scope / "layer_norm1", config.width, config.eps)),
      qkv({scope / "self_attn.q_proj", scope / "self_attn.k_proj", scope / "self_attn.v_proj"}, config.width,
          config.width),
      out(scope / "self_attn.out_proj", config.width, config.width),
      feed_forward_norm(LearnedNorm::layer(scope / "layer_norm2", config.width, config.eps)),
      feed_forward{Linear(scope / "mlp.fc1", config.width, config.hidden), Activation::gelu_erf,
                   Linear(scope / "mlp.fc2", config.hidden, config.width)} {}

ClipEncoder::ClipEncoder(const ClipConfig& config, WeightSet& weights) : ClipEncoder(config, root_of(weights)) {
  weights.stream(blocks_.size());
  // Files also hold heads, position ids and perhaps the text encoder. Only an extra layer would be a mismatch.
  const Scope layers = root_of(weights) / "encoder.layers";
  weights.refuse_unclaimed([&](std::string_view name) {
    return !name.starts_with(layers.name()) || name.starts_with((layers / blocks_.size()).name() + ".");
  });
}

ClipEncoder::ClipEncoder(const ClipConfig& config, const Scope& root)
    : config_(config),
      ops_(root.ops()),
      class_embedding_(&(root / "embeddings.class_embedding").plain({config.width})),
      patch_embedding_(root / "embeddings.patch_embedding", 3, config.width,
                       {.bias = false, .keep_f32 = true, .kernel = {config.patch, config.patch}}),
      position_embedding_(&(root / "embeddings.position_embedding.weight").plain({config.tokens(), config.width})),
      // The misspelling is transformers' own.
      first_norm_(LearnedNorm::layer(root / "pre_layrnorm", config.width, config.eps)),
      blocks_(root.weights(), config.layers - 1, [&](int64_t i) { return Block(config, root / "encoder.layers" / i); },
              {.sensitive = true}) {}

Tensor ClipEncoder::encode(const std::vector<Tensor>& images) const {
  const int64_t count = std::ssize(images);
  const int64_t dim = config_.width / config_.heads;
  const Tensor streams = ops_.empty({count, config_.tokens(), config_.width}, DType::f32);
  for (int64_t i = 0; i < count; ++i) ops_.copy(embed(images[i]), streams[i]);
  blocks_.for_each([&](const Block& block, int64_t) {
    for (int64_t i = 0; i < count; ++i) {
      const Tensor x = streams[i];
      const Tensor qkv = split_heads(block.qkv(block.attention_norm(x)), config_.heads, dim);
      block.out.add_to(x, join_heads(ops_.attention(qkv[0], qkv[1], qkv[2], {attention_scale(dim)})));
      block.feed_forward.add_to(x, block.feed_forward_norm(x), {});
    }
  });
  return ops_.download(streams.flatten(0));
}

// The result is f32 [tokens, width]: the class token, and then the patches.
Tensor ClipEncoder::embed(const Tensor& image) const {
  const int64_t patch = config_.patch;
  const int64_t grid = config_.side / patch;
  const Tensor patches = ops_.upload(image.reshape({grid, patch, grid, patch, 3}).permute({0, 2, 4, 1, 3}));
  const Tensor x = ops_.empty({config_.tokens(), config_.width}, DType::f32);
  ops_.copy(class_embedding_->tensor(), x[0]);
  patch_embedding_.write_to(x.slice(0, 1, x.size(0)), patches.reshape({grid * grid, 3 * patch * patch}));
  return ops_.normalize(ops_.add(x, position_embedding_->tensor()), first_norm_.norm(), DType::f32);
}

}  // namespace mutoscope::wan
