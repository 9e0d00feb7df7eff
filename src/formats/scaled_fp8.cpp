#include "formats/scaled_fp8.h"

#include "core/text.h"

namespace mutoscope {
namespace {

// Removes the first of these that the layer has.
std::optional<StoredTensor> take(Checkpoint& checkpoint, const std::string& layer,
                                 std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (auto found = checkpoint.tensors.extract(layer + name)) return std::move(found.mapped());
  }
  return {};
}

void fold_layer(Checkpoint& checkpoint, const std::string& layer, StoredTensor& weight) {
  const std::optional<StoredTensor> scale = take(checkpoint, layer, {"weight_scale", "scale_weight"});
  const std::optional<StoredTensor> input = take(checkpoint, layer, {"input_scale", "scale_input"});
  if (!scale) return;
  Scales scales{*scale};
  if (weight.shape.size() == 3 && weight.shape[0] == 1 && input) {  // MAGI-1's
    weight.shape.erase(weight.shape.begin());
    scales.multiplier = input;
    scales.divisors = take(checkpoint, layer, {"smooth_scale"}).value_or(*input);
    if (element_count(scales.divisors->shape) != weight.shape[1] || element_count(input->shape) == 0)
      weight.file.refuse(concat("the scales of ", quote(layer + "weight"), " don't fit its inputs. Download it again"));
  }
  const int64_t count = element_count(scale->shape);
  if (count != 1 && (count != weight.shape[0] || scale->shape[0] != count)) {
    weight.file.refuse(
        concat(quote(layer + "weight"), " has scales of the shape ", to_string(scale->shape),
               ". Only one for the tensor or one for each row is supported; use another fp8 or a GGUF file"));
  }
  weight.scales = std::make_shared<Scales>(std::move(scales));
}

}  // namespace

void fold_scales(Checkpoint& checkpoint) {
  constexpr std::string_view kWeight = "weight";
  for (auto& [name, tensor] : checkpoint.tensors) {
    if (name.ends_with(".weight") && !tensor.shape.empty() && !is_integer(tensor.dtype))
      fold_layer(checkpoint, name.substr(0, name.size() - kWeight.size()), tensor);
  }
  std::erase_if(checkpoint.tensors, [](const auto& entry) {
    return entry.first == "scaled_fp8" || entry.first.ends_with(".scaled_fp8") || entry.first.ends_with(".comfy_quant");
  });
}

}  // namespace mutoscope
