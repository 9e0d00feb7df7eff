#include "model_files/default_type.h"

#include "mutoscope/error.h"

namespace mutoscope {
namespace {

std::optional<DType> usual_format_in(const Checkpoint& weights) {
  double all = 0;
  double integers = 0;
  double in_fp8 = 0;
  for (const auto& [name, tensor] : weights.tensors) {
    const auto count = static_cast<double>(element_count(tensor.shape));
    all += count;
    if (tensor.holds_integers()) integers += count;
    if (tensor.dtype == DType::f8_e4m3 || tensor.dtype == DType::f8_e5m2) in_fp8 += count;
  }
  if (2 * integers > all) return DType::i8;
  return 2 * in_fp8 > all ? std::optional(DType::f8_e4m3) : std::nullopt;
}

}  // namespace

// The weights that a job doesn't run may be absent. A job that does run them gets the error at that point.
std::optional<DType> stored_eight_bit_format(const ModelFolder& model) try {
  const std::optional<DType> format = usual_format_in(model.checkpoint("transformer"));
  const bool is_shared =
      !format || !model.has("transformer_2") || usual_format_in(model.checkpoint("transformer_2")) == format;
  return is_shared ? format : std::nullopt;
} catch (const InputError&) {
  return {};
}

}  // namespace mutoscope
