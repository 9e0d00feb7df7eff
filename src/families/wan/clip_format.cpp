#include <cmath>
#include <nlohmann/json.hpp>
#include "families/wan/formats.h"

namespace mutoscope::wan {
namespace {

using namespace parts;

// Wan's file fuses Q, K and V into one tensor, and its embeddings have leading axes of size 1.
void add_clip_tensor(Checkpoint& weights, const std::string& name, StoredTensor tensor) {
  while (name.starts_with("embeddings.") && tensor.shape.size() > 1 && tensor.shape[0] == 1)
    tensor.shape.erase(tensor.shape.begin());
  const size_t at = name.find("to_qkv");
  if (at == std::string::npos || tensor.shape.empty()) return add_tensor(weights, "vision_model." + name, tensor);
  const int64_t rows = tensor.shape[0] / 3;
  for (int64_t index = 0; const char* layer : {"q_proj", "k_proj", "v_proj"})
    add_tensor(weights, "vision_model." + std::string(name).replace(at, 6, layer),
               tensor.slice({rows * index++, rows}));
}

void rename_clip(Checkpoint& weights) {
  rename(weights, {{"^head", ""},
                   {"^embeddings.position_ids", ""},
                   {"^cls_embedding", "embeddings.class_embedding"},
                   {"^patch_embedding", "embeddings.patch_embedding"},
                   {"^pos_embedding", "embeddings.position_embedding.weight"},
                   {"^pre_norm", "pre_layrnorm"},  // The misspelling is transformers' own.
                   {"^post_norm", "post_layernorm"},
                   {"^transformer", "encoder.layers"},
                   {"norm1", "layer_norm1"},
                   {"norm2", "layer_norm2"},
                   {"attn.proj", "self_attn.out_proj"},
                   {"attn", "self_attn"},
                   {"mlp.0", "mlp.fc1"},
                   {"mlp.2", "mlp.fc2"}});
  for (const auto& [name, tensor] : std::exchange(weights.tensors, {})) add_clip_tensor(weights, name, tensor);
}

Config measure_clip(const Checkpoint& weights, const Config& stated) {
  constexpr int64_t kPublishedWidth = 1280;
  const std::string patches = "vision_model.embeddings.patch_embedding.weight";
  const int64_t width = length_of(weights, patches, 0);
  int64_t heads = stated_size(stated, "num_attention_heads");
  if (heads == 0 && width == kPublishedWidth) heads = 16;
  if (heads == 0) refuse_untold(weights, "how many heads it has", R"({"image_encoder": {"num_attention_heads": 4}})");
  const auto places = static_cast<double>(length_of(weights, "vision_model.embeddings.position_embedding.weight", 0));
  return {{"model_type", "clip_vision_model"},
          {"hidden_size", width},
          {"num_attention_heads", heads},
          {"intermediate_size", length_of(weights, "vision_model.encoder.layers.0.mlp.fc1.weight", 0)},
          {"num_hidden_layers", count_of(weights, "vision_model.encoder.layers")},
          {"patch_size", length_of(weights, patches, 2)},
          {"image_size", length_of(weights, patches, 2) * std::llround(std::sqrt(places - 1))}};
}

}  // namespace

const NetworkFormat& clip_format() {
  static const NetworkFormat format{
      .part = "image_encoder",
      .flag = "--clip_vision",
      .signature_tensors = {"embeddings.class_embedding", "cls_embedding"},
      .title = [](const Checkpoint&) { return std::string("a CLIP image encoder"); },
      .sizes =
          [](const Checkpoint& weights) {
            return depth_and_width(weights, "vision_model.encoder.layers", "vision_model.pre_layrnorm.weight");
          },
      .rename = rename_clip,
      .published = [](const Checkpoint&) { return Config{{"hidden_act", "gelu"}, {"layer_norm_eps", 1e-5}}; },
      .translate = [](const Config& given) { return inner_config(given, "vision_config"); },
      .measure = measure_clip};
  return format;
}

}  // namespace mutoscope::wan
