#include "formats/quantized_layers.h"

#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "formats/json.h"
#include "formats/weight_formats.h"

namespace mutoscope {
namespace {

constexpr const char* kMarkersKey = "_quantization_metadata";
constexpr std::string_view kWeight = ".weight";
constexpr std::string_view kUseAnother = "Use a bf16, fp8, int8 ConvRot, nvfp4 or GGUF file";
constexpr auto kSideTensors = std::to_array<std::string_view>(
    {"comfy_quant", "weight_scale", "scale_weight", "weight_scale_2", "weight_s_channel", "weight_s_rel",
     "weight_codebook", "pre_quant_scale", "input_scale", "scale_input", "smooth_scale"});

using Tensors = std::map<std::string, StoredTensor>;

std::string layer_of(const std::string& weight_name) { return weight_name.substr(0, weight_name.rfind('.')); }

// The header may leave out any prefix of the file's names. Gives "" if it has no entry for the layer.
std::string entry_for(std::string layer, const std::function<bool(const std::string&)>& is_listed) {
  while (!layer.empty() && !is_listed(layer)) {
    const size_t dot = layer.find('.');
    layer.erase(0, dot == std::string::npos ? dot : dot + 1);
  }
  return layer;
}

// One weight and the tensors beside it, which it takes out of the checkpoint.
class Layer {
 public:
  Layer(std::string name, Tensors& tensors) : name_(std::move(name)), weight_(tensors.at(concat(name_, kWeight))) {
    for (const std::string_view suffix : kSideTensors) {
      if (auto found = tensors.extract(concat(name_, ".", suffix))) beside_.emplace(suffix, std::move(found.mapped()));
    }
  }

  const std::string& name() const { return name_; }
  const StoredTensor& weight() const { return weight_; }
  bool looks_plain() const { return beside_.empty() && (is_compute_type(weight_.dtype) || is_blocked(weight_.dtype)); }

  std::optional<Json> own_marker() const {
    const std::optional<StoredTensor> marker = find("comfy_quant");
    if (!marker) return std::nullopt;
    const std::string text(marker->file.contents().substr(marker->offset, marker->bytes()));
    marker->finish_reading();
    return Json::parse(text, concat(weight_.file.name(), ": ", quote(name_ + ".comfy_quant")));
  }

  // Of a stack [experts, rows, columns], whose scales have that axis too. It gets the name that it would have alone.
  Layer expert(int64_t index) const {
    Layer one = *this;
    const auto select = [index](StoredTensor& stack) {
      stack = stack.slice({index, 1});
      stack.shape.erase(stack.shape.begin());
    };
    one.name_.insert(name_.rfind('.') + 1, concat(index, "."));
    for (auto& [suffix, tensor] : one.beside_) {
      const bool is_shared = tensor.shape.size() == 1 && (suffix == "weight_codebook" || suffix == "pre_quant_scale");
      if (!is_shared && !tensor.shape.empty() && tensor.shape[0] == weight_.shape[0]) select(tensor);
    }
    select(one.weight_);
    return one;
  }

  // An fp8 weight needs no marker, since its type and its scale's shape say all.
  StoredTensor unmarked() const {
    const std::optional<StoredTensor> scale = find("weight_scale") ? find("weight_scale") : find("scale_weight");
    if (is_integer(weight_.dtype) && (scale || find("weight_s_rel"))) {
      refuse(concat(find("weight_scale_2") ? "is NVFP4 as ModelOpt saves it" : "is scaled integers",
                    ", with no comfy_quant marker to say how they are packed. ", kUseAnother));
    }
    for (const char* suffix : {"weight_scale_2", "weight_s_rel", "weight_s_channel", "weight_codebook"}) {
      if (find(suffix)) refuse(concat("has a ", suffix, ", but no comfy_quant marker. ", kUseAnother));
    }
    if (!scale && !find("pre_quant_scale")) return weight_;
    if (is_blocked(weight_.dtype))
      refuse("is in GGUF's blocks, and has scales beside those. " + std::string(kUseAnother));

    StoredTensor weight = weight_;
    Scales scales{.weight = scale, .columns = find("pre_quant_scale")};
    const std::optional<StoredTensor> input = find("input_scale") ? find("input_scale") : find("scale_input");
    if (weight.shape.size() == 3 && weight.shape[0] == 1 && input) {  // This form has a scale for each input column.
      weight.shape.erase(weight.shape.begin());
      scales.multiplier = input;
      scales.divisors = find("smooth_scale").value_or(*input);
      if (element_count(scales.divisors->shape) != weight.shape[1] || element_count(input->shape) == 0)
        refuse("has scales that don't fit its inputs. Download it again");
    }
    scales.width = element_count({weight.shape.begin() + 1, weight.shape.end()});
    return with_scales(std::move(weight), std::move(scales));
  }

  StoredTensor marked(const Json& marker) const {
    const auto setting = [&marker](const char* key) {
      return marker[key] || !marker["params"] ? marker[key] : marker["params"][key];
    };
    const WeightFormat& format = format_named(marker["format"].string_or(""));
    StoredTensor weight = codes_of(format);
    Scales scales{.format = format.name, .width = weight.shape[1], .columns = find("pre_quant_scale")};
    if (!format.row_scales.empty())
      scales.weight = format.name.starts_with("float8") ? find(format.row_scales) : needed(format.row_scales, format);
    if (!format.group_scales.empty()) {
      scales.group = format.swizzled ? format.group : setting("group_size").dimension_or(format.group);
      scales.swizzled = format.swizzled;
      scales.padding = format.swizzled ? format.group : 1;
      scales.groups = group_scales(format, weight.shape, scales.group);
    }
    if (format.always_rotated) setting("convrot").require(true);
    if (format.always_rotated || setting("convrot").boolean_or(false)) {
      scales.rotation = setting("convrot_groupsize").dimension_or(256);
      const auto size = static_cast<uint64_t>(scales.rotation);
      if (!std::has_single_bit(size) || std::countr_zero(size) % 2 != 0 || scales.width % scales.rotation != 0) {
        refuse(concat("has a rotation (convrot_groupsize) of ", size, ", which must be a power of 4 that divides its ",
                      scales.width, " columns. ", kUseAnother));
      }
    }
    scales.codebook = find("weight_codebook");
    if (scales.codebook && (format.codes != DType::u4 || scales.codebook->shape != Shape{16}))
      refuse(
          concat("has a codebook of the shape ", to_string(scales.codebook->shape), ", which ", format.name, " can't"));
    return with_scales(std::move(weight), std::move(scales));
  }

 private:
  [[noreturn]] void refuse(std::string_view cause) const {
    weight_.file.refuse(concat(quote(concat(name_, kWeight)), " ", cause));
  }

  std::optional<StoredTensor> find(std::string_view suffix) const {
    const auto found = beside_.find(suffix);
    return found == beside_.end() ? std::nullopt : std::optional(found->second);
  }

  StoredTensor needed(std::string_view suffix, const WeightFormat& format) const {
    if (!beside_.contains(suffix)) refuse(concat("is ", format.name, ", but has no ", suffix, ". Download it again"));
    return beside_.at(suffix);
  }

  const WeightFormat& format_named(const std::string& name) const {
    const auto* format = std::ranges::find(kWeightFormats, name, &WeightFormat::name);
    if (format != kWeightFormats.end()) return *format;
    if (name.empty()) refuse(concat("has a comfy_quant marker that names no format. ", kUseAnother));
    refuse(concat("is in ComfyUI's format ", quote(name), ", which is not supported. ", kUseAnother));
  }

  // Codes of under 8 bits are stored as bytes, of either sign.
  StoredTensor codes_of(const WeightFormat& format) const {
    StoredTensor codes = weight_;
    const bool is_bytes = codes.dtype == DType::u8 || codes.dtype == DType::i8;
    if ((is_blocked(format.codes) ? !is_bytes : codes.dtype != format.codes) || codes.shape.size() != 2 ||
        element_count(codes.shape) == 0 || codes.shape[1] % size_of(format.codes) != 0) {
      refuse(concat("is marked as ", format.name, ", but is ", name_of(codes.dtype), " of the shape ",
                    to_string(codes.shape), ". ", kUseAnother));
    }
    codes.dtype = format.codes;
    codes.shape[1] = codes.shape[1] / size_of(format.codes) * block_length_of(format.codes);
    return codes;
  }

  StoredTensor group_scales(const WeightFormat& format, const Shape& shape, int64_t group) const {
    StoredTensor scales = needed(format.group_scales, format);
    if (scales.dtype == DType::u8) scales.dtype = format.scale_type;
    const Shape wanted = format.swizzled ? Shape{round_up(shape[0], 128), round_up(shape[1] / group, 4)}
                                         : Shape{shape[0], shape[1] / group};
    const bool is_readable = scales.dtype == format.scale_type || (scales.dtype == DType::f32 && !format.swizzled);
    if (shape[1] % group != 0 || scales.shape != wanted || !is_readable) {
      refuse(concat("is ", format.name, " of the shape ", to_string(shape), " with a group_size of ", group,
                    ", but its ", format.group_scales, " is ", name_of(scales.dtype), " of the shape ",
                    to_string(scales.shape), ". ", kUseAnother));
    }
    return scales;
  }

  StoredTensor with_scales(StoredTensor weight, Scales scales) const {
    if (scales.weight) {
      if (scales.weight->dtype == DType::u8) scales.weight->dtype = DType::f8_e4m3;
      const int64_t count = element_count(scales.weight->shape);
      if (count != 1 && (count != weight.shape[0] || scales.weight->shape[0] != count)) {
        refuse(concat("has scales of the shape ", to_string(scales.weight->shape),
                      ". Only one for the tensor or one for each row is supported. ", kUseAnother));
      }
    }
    if (scales.columns) {
      const int64_t count = element_count(scales.columns->shape);
      if (weight.shape.size() != 2 || round_up(count, scales.padding) != scales.width)
        refuse(concat("has ", scales.width, " columns, but a pre_quant_scale for ", count, ". ", kUseAnother));
      weight.shape[1] = count;
    }
    weight.scales = std::make_shared<const Scales>(std::move(scales));
    return weight;
  }

  std::string name_;
  StoredTensor weight_;
  std::map<std::string_view, StoredTensor> beside_;  // by suffix
};

std::map<std::string, Json> markers_in_headers(const Checkpoint& checkpoint) {
  std::map<std::string, Json> markers;
  for (const auto& [path, metadata] : checkpoint.files) {
    const auto text = metadata.find(kMarkersKey);
    if (text == metadata.end()) continue;
    for (auto& entry : Json::parse(text->second, concat(path, ": its ", kMarkersKey))["layers"].members())
      markers.insert(std::move(entry));
  }
  return markers;
}

// The header wins. A name without its prefix may be that of another network's layer too, which is then plain.
std::optional<Json> marker_of(const Layer& layer, const std::map<std::string, Json>& in_headers) {
  const std::string entry = entry_for(layer.name(), [&](const std::string& name) { return in_headers.contains(name); });
  if (entry.empty() || (entry != layer.name() && layer.looks_plain())) return layer.own_marker();
  return in_headers.at(entry);
}

void refuse_foreign_packings(const Checkpoint& checkpoint) {
  for (const auto& [ending, packing] : kForeignPackings) {
    for (const auto& [name, tensor] : checkpoint.tensors) {
      if (name.ends_with(ending))
        tensor.file.refuse(
            concat("is packed as ", packing, " (", quote(name), "), which is not supported. ", kUseAnother));
    }
  }
}

// The bias tells how many of a padded matrix's rows are its own.
StoredTensor without_padded_rows(StoredTensor weight, const Tensors& tensors, const std::string& layer) {
  const auto bias = tensors.find(layer + ".bias");
  if (bias == tensors.end()) return weight;
  const Shape own{element_count(bias->second.shape), weight.shape[1]};
  if (weight.is_padded_from(own)) weight.shape = own;
  return weight;
}

}  // namespace

void fold_scales(Checkpoint& checkpoint) {
  Tensors& tensors = checkpoint.tensors;
  const std::map<std::string, Json> in_headers = markers_in_headers(checkpoint);
  std::vector<std::string> weights;
  for (const auto& [name, tensor] : tensors) {
    if (name.ends_with(kWeight) && !tensor.shape.empty()) weights.push_back(name);
  }
  for (const std::string& name : weights) {
    const Layer layer(layer_of(name), tensors);
    const std::optional<Json> marker = marker_of(layer, in_headers);
    const Shape& shape = layer.weight().shape;
    if (!marker) {
      tensors.at(name) = layer.unmarked();
    } else if (shape.size() == 3 && element_count(shape) > 0 && layer_of(layer.name()).ends_with("experts")) {
      tensors.erase(name);
      for (int64_t index = 0; index < shape[0]; ++index) {
        const Layer expert = layer.expert(index);
        tensors.emplace(concat(expert.name(), kWeight), expert.marked(*marker));
      }
    } else {
      tensors.at(name) = without_padded_rows(layer.marked(*marker), tensors, layer.name());
    }
  }
  refuse_foreign_packings(checkpoint);
  std::erase_if(tensors, [](const auto& entry) {
    const std::string dotted = "." + entry.first;
    return dotted.ends_with(".scaled_fp8") || dotted.ends_with(".comfy_quant") ||
           dotted.ends_with(".comfy_attention.config");
  });
}

std::vector<std::string> side_tensor_names(const std::string& weight_name) {
  std::vector<std::string> names;
  if (!weight_name.ends_with(kWeight)) return names;
  for (const std::string_view suffix : kSideTensors) names.push_back(concat(layer_of(weight_name), ".", suffix));
  return names;
}

void unmark_layer(Metadata& metadata, const std::string& weight_name) {
  const auto text = metadata.find(kMarkersKey);
  if (text == metadata.end() || !weight_name.ends_with(kWeight)) return;
  // Opening the checkpoint has checked it.
  auto markers = nlohmann::ordered_json::parse(text->second);
  auto& layers = markers.at("layers");
  layers.erase(entry_for(layer_of(weight_name), [&](const std::string& name) { return layers.contains(name); }));
  text->second = markers.dump();
}

}  // namespace mutoscope
