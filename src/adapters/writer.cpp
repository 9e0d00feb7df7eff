#include "adapters/writer.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "adapters/peft_config.h"
#include "core/nearest.h"
#include "core/text.h"
#include "formats/paths.h"
#include "formats/staging.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

using Kind = Delta::Kind;

// A merge keeps its first input's prefix if it is one of these, and drops any other wrappers.
constexpr auto kUsualPrefixes = std::to_array<std::string_view>(
    {"", "model.diffusion_model.", "diffusion_model.", "transformer.", "unet.", "base_model.model.", "model.",
     "lora_unet__", "lora_unet_", "lora_transformer_", "lycoris_"});

// Encoders other than T5 and Gemma keep the names that they came with.
std::string text_encoder_stem(const Dialect& dialect, const OutputLayer& layer, const std::string& path) {
  const std::string inner = text_encoder_path(path);
  if (!is_t5_path(inner) && !is_gemma_path(inner)) return path;
  const std::string own = concat(is_gemma_path(inner) ? "model." : "", inner);
  if (!dialect.holds_every_kind) return "text_encoder." + own;
  const std::string source = layer.source ? layer.source->path : "";
  const size_t end_of_name = source.starts_with("text_encoders.") ? source.find(".transformer.") : std::string::npos;
  return concat(end_of_name == std::string::npos ? "text_encoders" : source.substr(0, end_of_name), ".transformer.",
                own);
}

// All of a layer's keys start with this.
std::string stem_of(const Dialect& dialect, const OutputLayer& layer, std::string path) {
  switch (layer.network) {
    case NetworkKind::text_encoder: return text_encoder_stem(dialect, layer, path);
    case NetworkKind::connectors:
      path = bare_path(path);
      if (path.find("aggregate_embed") != std::string::npos) return "text_embedding_projection." + path;
      if (dialect.spelling == Spelling::diffusers) return "connectors." + path;
      break;
    case NetworkKind::high_noise: path.insert(0, "transformer_1."); break;  // as ai-toolkit names them
    case NetworkKind::low_noise: path.insert(0, "transformer_2."); break;
    case NetworkKind::transformer_ref:
      if (dialect.prefix == "transformer.") return "transformer_ref." + path;
      path.insert(0, "transformer_ref.");
      break;
    case NetworkKind::transformer: break;
  }
  return dialect.prefix + (dialect.is_underscored() ? underscored(path) : path);
}

// The dialects of old diffusers and XLabs name an attention's processor, so their paths can't be made up.
bool names_processors(const Dialect& dialect) {
  return dialect.down.starts_with("_lora.") || dialect.down.starts_with(".down");
}

Tensor transposed_view(const Tensor& matrix) { return matrix.permute({1, 0}); }

// A factor with a core folded into it is f32, whatever the file held.
Tensor in_type_of(const Tensor& other, const Tensor& factor) {
  return is_compute_type(other.dtype()) ? convert(factor, other.dtype()) : factor;
}

// PEFT's flag holds for all of a config's layers, and a single file has no config.
bool stores_transposed(const Dialect& dialect, std::span<const OutputLayer> layers) {
  const auto is_plain_pair = [](const OutputLayer& layer) {
    return layer.delta.is_product() && layer.delta.transposed == Delta::Transposed::no;
  };
  const auto is_fan_in_fan_out = [](const OutputLayer& layer) {
    return layer.delta.transposed == Delta::Transposed::fan_in_fan_out;
  };
  return dialect.is_folder && std::ranges::any_of(layers, is_fan_in_fan_out) &&
         std::ranges::none_of(layers, is_plain_pair);
}

// PEFT keeps a change of bias with the up factor, for all layers or none.
bool has_up_biases(std::span<const OutputLayer> layers) {
  std::set<std::string> pairs;
  std::set<std::string> biases;
  for (const OutputLayer& layer : layers) {
    if (layer.leaf == Leaf::weight) pairs.insert(layer.path);
    if (layer.leaf == Leaf::bias && layer.delta.kind == Kind::whole) biases.insert(layer.path);
  }
  return pairs == biases;
}

const Delta& first_pair(std::span<const OutputLayer> layers) {
  const auto found = std::ranges::find(layers, Leaf::weight, &OutputLayer::leaf);
  return (found == layers.end() ? layers.front() : *found).delta;
}

// Collects a LoRA's tensors under their keys.
class Keys {
 public:
  Keys(const Dialect& dialect, std::optional<DType> dtype, bool transposes)
      : dialect_(dialect), dtype_(dtype), transposes_(transposes) {}

  const std::map<std::string, Tensor>& tensors() const { return tensors_; }

  void add(const OutputLayer& layer) {
    std::string path = names_processors(dialect_) && layer.source ? layer.source->path : layer.path;
    // Only a whole delta has a suffix for the other tensors of a layer. Anything else names them in full.
    if (layer.leaf != Leaf::weight && layer.delta.kind != Kind::whole) path += ending_of(layer.leaf);
    stem_ = stem_of(dialect_, layer, path);
    const Delta& delta = layer.delta;
    switch (delta.kind) {
      case Kind::low_rank: add_pair(delta); break;
      case Kind::hadamard:
        add_factors(delta.first, Role::hada_1a, Role::hada_1b, delta.scale);
        add_factors(delta.second, Role::hada_2a, Role::hada_2b, 1);
        add_alpha(delta.first.rank());
        break;
      case Kind::kronecker:
        add_factors(delta.first, Role::lokr_1a, delta.first.up ? Role::lokr_1b : Role::lokr_1, delta.scale);
        add_factors(delta.second, Role::lokr_2a, delta.second.up ? Role::lokr_2b : Role::lokr_2, 1);
        if (delta.first.up || delta.second.up) add_alpha((delta.second.up ? delta.second : delta.first).rank());
        break;
      case Kind::whole:
        if (!dialect_.holds_every_kind) return put(".lora_B.bias", delta.first.down, delta.scale);
        put(suffix_of(std::array{Role::weight_change, Role::bias_change,
                                 Role::modulation_change}[static_cast<size_t>(layer.leaf)]),
            delta.first.down, delta.scale);
        break;
      case Kind::replacement: put(suffix_of(Role::new_weight), delta.first.down); break;
    }
    if (delta.magnitude) add_magnitude(delta);
    if (!delta.padded_shape.empty()) {
      const Tensor shape = Tensor::empty({std::ssize(delta.padded_shape)}, DType::i64);
      std::ranges::copy(delta.padded_shape, reinterpret_cast<int64_t*>(shape.data()));
      tensors_[concat(stem_, suffix_of(Role::new_shape))] = shape;
    }
  }

 private:
  void add_pair(const Delta& delta) {
    const auto& [up, down] = delta.first;
    // PEFT wants the factors of the transpose again. A single file can say so only for an embedding.
    const bool embedding = delta.transposed == Delta::Transposed::embedding && !dialect_.holds_every_kind;
    if (embedding || transposes_) {
      put(embedding ? suffix_of(Role::embedding_down) : dialect_.down, transposed_view(up));
      put(embedding ? suffix_of(Role::embedding_up) : dialect_.up, transposed_view(down), delta.scale);
    } else if (delta.core && dialect_.holds_every_kind && delta.transposed == Delta::Transposed::no) {
      put(dialect_.down, delta.down_before_core);
      put(concat(suffix_of(Role::mid), ".weight"), delta.core);
      put(dialect_.up, up, delta.scale);
      return add_alpha(delta.down_before_core.size(0));
    } else {
      Shape up_shape(down.rank(), 1);
      up_shape[0] = up.size(0);
      up_shape[1] = down.size(0);
      put(dialect_.down, delta.core ? in_type_of(up, down) : down);
      put(dialect_.up, up.reshape(up_shape), delta.scale);
    }
    if (dialect_.alphas) add_alpha(delta.first.rank());
  }

  // LyCORIS keeps a pair's kernel flattened.
  void add_factors(const Factors& factors, Role up, Role down, float scale) {
    if (!factors.up) return put(suffix_of(down), factors.down, scale);
    put(suffix_of(up), as_matrix(factors.up), scale);
    put(suffix_of(down), in_type_of(factors.up, as_matrix(factors.down)));
  }

  // f32, since bf16 can't hold 257.
  void add_alpha(int64_t rank) {
    const auto alpha = static_cast<float>(rank);
    tensors_[concat(stem_, suffix_of(Role::alpha))] = Tensor::from({&alpha, 1}, {});
  }

  void add_magnitude(const Delta& delta) {
    Shape shape(delta.shape().size(), 1);
    if (dialect_.holds_every_kind) {
      shape[delta.magnitude_by_rows ? 0 : 1] = delta.magnitude.count();
      return put(suffix_of(Role::magnitude), delta.magnitude.reshape(shape));
    }
    shape[1] = delta.magnitude.count();
    put(".lora_magnitude_vector", shape.size() > 2 ? delta.magnitude.reshape(shape) : delta.magnitude);
  }

  void put(std::string_view suffix, const Tensor& values, float scale = 1) {
    const std::string key = concat(stem_, suffix);
    const DType dtype = dtype_.value_or(is_compute_type(values.dtype()) ? values.dtype() : DType::f32);
    const Tensor tensor = convert(scale == 1 ? values : scaled(values, scale), dtype);
    if (!all_finite(tensor))
      throw InputError(
          concat(quote(key), " would overflow ", name_of(dtype), ". Use a wider type or a lower strength"));
    if (!tensors_.emplace(key, tensor).second)
      throw InputError(concat("two layers would both be written as ", quote(key)));
  }

  const Dialect& dialect_;
  std::optional<DType> dtype_;
  bool transposes_;
  std::string stem_;
  std::map<std::string, Tensor> tensors_;
};

// Each layer's alpha is its rank, so that its scale is 1.
nlohmann::json peft_config_for(const Dialect& dialect, std::span<const OutputLayer> layers) {
  const int64_t rank = first_pair(layers).first.rank();
  nlohmann::json patterns = nlohmann::json::object();
  std::vector<std::string> modules;
  for (const OutputLayer& layer : layers) {
    if (layer.leaf != Leaf::weight) continue;
    modules.push_back(layer.path);
    if (layer.delta.first.rank() != rank) patterns["^" + escape_for_regex(layer.path)] = layer.delta.first.rank();
  }
  return {{"peft_type", "LORA"},
          {"r", rank},
          {"lora_alpha", rank},
          {"rank_pattern", patterns},
          {"alpha_pattern", patterns},
          {"target_modules", modules},
          {"use_dora", static_cast<bool>(first_pair(layers).magnitude)},
          {"lora_bias", has_up_biases(layers)},
          {"fan_in_fan_out", stores_transposed(dialect, layers)}};
}

// The outermost wrapper tells who wrote the file.
const char* dialect_name_of(const KeyStyle& style) {
  if (hides_dots(style.prefix, style.path)) return "kohya";
  const std::string whole = style.prefix + style.path;
  if (whole.starts_with("base_model.model.")) return "peft";
  if (whole.starts_with("transformer.")) return "diffusers";
  const bool is_comfy = style.prefix.find("diffusion_model.") != std::string::npos || whole.starts_with("pipe.") ||
                        whole.starts_with("text_encoders.") || whole.starts_with("text_embedding_projection.");
  return is_comfy ? "comfy" : "diffusers";
}

std::string dump(const nlohmann::json& json, int indent) {
  return json.dump(indent, ' ', false, nlohmann::json::error_handler_t::replace);
}

void write_tensors(const std::string& path, const std::map<std::string, Tensor>& tensors, const Metadata& metadata,
                   const std::function<void()>& check) {
  std::vector<TensorEntry> entries;
  entries.reserve(tensors.size());
  for (const auto& [key, tensor] : tensors) entries.push_back({key, tensor.shape(), tensor.dtype()});
  // Wider types first, which keeps every tensor aligned.
  std::ranges::stable_sort(entries, std::greater(), [](const TensorEntry& entry) { return size_of(entry.dtype); });
  OutputFile file(path);
  file.write(safetensors_header(entries, metadata));
  for (const TensorEntry& entry : entries) {
    check();
    file.write(tensors.at(entry.name));
  }
  check();
  file.publish();
}

}  // namespace

Dialect Dialect::named(std::string_view name) {
  const std::vector<Dialect> dialects{
      {"comfy", "diffusion_model.", ".lora_A.weight", ".lora_B.weight", Spelling::original, true, true},
      {"kohya", "lora_unet_", ".lora_down.weight", ".lora_up.weight", Spelling::original, true, true},
      {"diffusers", "transformer.", ".lora_A.weight", ".lora_B.weight", Spelling::diffusers},
      {"peft", "base_model.model.", ".lora_A.weight", ".lora_B.weight", Spelling::diffusers, false, false, true}};
  const auto dialect = std::ranges::find(dialects, name, &Dialect::name);
  if (dialect == dialects.end())
    throw InputError(concat("--to ", quote(name), " is unknown",
                            did_you_mean(name, {"comfy", "kohya", "diffusers", "peft"}),
                            "Use comfy, kohya, diffusers or peft"));
  return *dialect;
}

Dialect Dialect::of(const AdapterFile& adapter) {
  const auto typicality = [](const Change& change) {
    return std::pair(is_a_transformer(change.style.network), !change.style.down.empty());
  };
  const KeyStyle& style = std::ranges::max_element(adapter.changes, {}, typicality)->style;
  Dialect dialect = named(dialect_name_of(style));
  if (is_a_transformer(style.network) && std::ranges::count(kUsualPrefixes, style.prefix) > 0)
    dialect.prefix = style.prefix;
  if (!style.down.empty()) {
    dialect.down = style.down;
    dialect.up = style.up;
  }
  if (names_processors(dialect)) dialect.name = dialect.down.starts_with('.') ? "XLabs" : "old diffusers";
  dialect.spelling = Spelling::original;
  dialect.alphas = dialect.alphas || style.has_alpha;
  dialect.is_folder = adapter.is_peft_folder;
  return dialect;
}

OutputLayer OutputLayer::for_tensor(const std::string& name, NetworkKind network) {
  for (const Leaf leaf : {Leaf::weight, Leaf::bias, Leaf::modulation}) {
    if (name.ends_with(ending_of(leaf))) return {name.substr(0, name.rfind('.')), leaf, network};
  }
  return {name, Leaf::weight, network};
}

std::string obstacle_to(const Dialect& dialect, std::span<const OutputLayer> layers) {
  const bool transposes = stores_transposed(dialect, layers);
  const bool up_biases = dialect.up == ".lora_B.weight" && has_up_biases(layers);
  for (const OutputLayer& layer : layers) {
    const Delta& delta = layer.delta;
    const std::string name = concat("the layer ", quote(layer.path));
    if (!layer.dots_known && !dialect.is_underscored()) {
      return name + " has underscores where its dots were. Restoring them needs the model, given with -m";
    }
    if (names_processors(dialect) && (!layer.source || layer.source->down != dialect.down))
      return name + " has no processor";
    if (dialect.holds_every_kind) continue;
    if (layer.network == NetworkKind::high_noise || layer.network == NetworkKind::low_noise)
      return concat("names a model's two experts, which the ", dialect.name, " dialect can't. Use comfy or kohya");
    if (layer.network != NetworkKind::transformer && dialect.name == "peft")
      return concat(name, " is not the transformer's, and a PEFT LoRA is for one network. Use diffusers or comfy");
    if (up_biases && layer.leaf == Leaf::bias) continue;
    // PEFT's DoRA is by outputs, and for all layers or none.
    const bool by_outputs = delta.magnitude_by_rows != (transposes || delta.transposed == Delta::Transposed::embedding);
    const bool magnitude_fits = static_cast<bool>(delta.magnitude) == static_cast<bool>(first_pair(layers).magnitude) &&
                                (!delta.magnitude || by_outputs);
    if (delta.kind != Kind::low_rank || !delta.padded_shape.empty() || !magnitude_fits) {
      return concat(name, " (", delta.kind_name(), ") has no form in the ", dialect.name,
                    " dialect. Use comfy or kohya",
                    delta.is_product() ? ", or make a plain LoRA of it first with `lora merge`" : "");
    }
  }
  return "";
}

void check_adapter_output(const std::string& path, bool is_folder, std::span<const std::string> inputs) {
  if (is_folder) {
    const OutputFolder trial(path, 0);
    return;
  }
  std::error_code error;
  const std::filesystem::path file(path);
  check_writable(path, 0, inputs);
  if (file.filename() == kPeftWeights && std::filesystem::exists(file.parent_path() / kPeftConfig, error)) {
    throw InputError(concat(path, ": would be read with the ", kPeftConfig,
                            " beside it, and so scaled wrongly. Choose another output"));
  }
}

int64_t write_adapter(const std::string& path, const Dialect& dialect, std::span<const OutputLayer> layers,
                      std::optional<DType> dtype, const Metadata& metadata, const std::function<void()>& check) {
  Keys keys(dialect, dtype, stores_transposed(dialect, layers));
  for (const OutputLayer& layer : layers) {
    check();
    keys.add(layer);
  }
  if (dialect.is_folder) {
    OutputFolder folder(path, 0);
    write_tensors(folder.place_for(kPeftWeights), keys.tensors(), metadata, check);
    OutputFile config(folder.place_for(kPeftConfig));
    config.write(dump(peft_config_for(dialect, layers), 2) + "\n");
    config.publish();
    folder.publish();
  } else {
    write_tensors(path, keys.tensors(), metadata, check);
  }
  return std::ssize(keys.tensors());
}

}  // namespace mutoscope
