#include "adapters/layer_reader.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "adapters/match.h"
#include "core/text.h"

namespace mutoscope {
namespace {

// Old diffusers and XLabs hang their factors on an attention's processor, and not on its layers.
constexpr auto kProcessorPaths = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"processor.to_out", "to_out.0"},
    {"processor.qkv_lora1", "img_attn.qkv"},
    {"processor.proj_lora1", "img_attn.proj"},
    {"processor.qkv_lora2", "txt_attn.qkv"},
    {"processor.proj_lora2", "txt_attn.proj"},
});

std::string without_processor(const std::string& path) {
  for (const auto& [ending, meaning] : kProcessorPaths) {
    if (underscored(path).ends_with("_" + underscored(ending)))
      return concat(path.substr(0, path.size() - ending.size()), meaning);
  }
  // Otherwise X.processor.to_k is X.to_k.
  constexpr std::string_view kProcessor = "_processor_";
  const size_t start = underscored(path).rfind(kProcessor);
  return start == std::string::npos ? path : path.substr(0, start) + path.substr(start + kProcessor.size() - 1);
}

Tensor transposed(const Tensor& matrix) {
  return convert(matrix.permute({1, 0}), is_compute_type(matrix.dtype()) ? matrix.dtype() : DType::f32);
}

}  // namespace

LayerReader::LayerReader(const File& file, const StatedScale& stated, const std::string& layer)
    : file_(file), stated_(stated) {
  const LayerName name = split_prefix(layer);
  style_ = {layer, name.prefix, name.path, name.network};
}

void LayerReader::add(const Key& key, const Tensor& tensor) {
  if (key.role == Role::down) style_.down = key.suffix;
  if (key.role == Role::up) style_.up = key.suffix;
  if (key.role == Role::alpha) style_.has_alpha = true;
  if (key.suffix.starts_with(".lora_magnitude_vector")) magnitude_is_pefts_ = true;
  if (!tensors_.emplace(key.role, tensor).second)
    refuse(concat("has ", quote(key.suffix), " and another key for the same part"));
  if (tensor.count() == 0) refuse(concat("has an empty ", quote(key.suffix)));
  if (is_integer(tensor.dtype()) && key.role != Role::alpha && key.role != Role::rank && key.role != Role::new_shape) {
    refuse(
        concat("has ", quote(key.suffix), " as ", name_of(tensor.dtype()), ", and quantised LoRAs are not supported"));
  }
}

void LayerReader::read(std::vector<Change>& changes) const {
  const size_t count_before = changes.size();
  const auto add_change = [&](Leaf leaf, Delta delta) {
    if (leaf == Leaf::weight) delta.padded_shape = padded_shape();
    if (!delta.padded_shape.empty() && !fits(delta, delta.padded_shape)) {
      refuse(concat("has the shape ", to_string(delta.shape()), ", but its reshape_weight is ",
                    to_string(delta.padded_shape)));
    }
    changes.push_back({without_processor(style_.path), leaf, style_, std::move(delta)});
  };
  const auto add_whole = [&](Role role, Leaf leaf, Delta::Kind kind, float factor = 1) {
    if (has(role)) add_change(leaf, {.kind = kind, .first = {.down = tensors_.at(role)}, .scale = factor});
  };
  for (const Delta& delta : products()) add_change(Leaf::weight, delta);
  add_whole(Role::weight_change, Leaf::weight, Delta::Kind::whole);
  add_whole(Role::new_weight, Leaf::weight, Delta::Kind::replacement);
  if (has(Role::up_bias)) add_whole(Role::up_bias, Leaf::bias, Delta::Kind::whole, low_rank().scale);
  add_whole(Role::bias_change, Leaf::bias, Delta::Kind::whole);
  add_whole(Role::modulation_change, Leaf::modulation, Delta::Kind::whole);
  if (changes.size() == count_before) refuse("is missing its factors");
}

void LayerReader::check_values() const {
  for (const auto& [role, tensor] : tensors_) {
    if (!all_finite(tensor)) refuse("holds NaN or infinity. Its training diverged; use an earlier save");
  }
  if (has(Role::alpha) && !std::isfinite(number(Role::alpha))) refuse("has an alpha that is infinity in f32");
}

void LayerReader::refuse(std::string_view cause) const {
  file_.refuse(concat("the layer ", quote(style_.spelled), " ", cause));
}

const Tensor& LayerReader::factor(Role role) const {
  const std::string_view name = suffix_of(role).substr(1);
  if (!has(role)) refuse(concat("is missing a factor (", name, "), so the file is incomplete"));
  const Tensor& tensor = tensors_.at(role);
  if (tensor.rank() < 2)
    refuse(concat("has a factor (", name, ") of shape ", to_string(tensor.shape()), ", which is no matrix"));
  return tensor;
}

Factors LayerReader::pair(const Tensor& up, const Tensor& down) const {
  if (as_matrix(up).size(1) != down.size(0)) {
    refuse(concat("has factors of different ranks: ", to_string(up.shape()), " and ", to_string(down.shape())));
  }
  return {up, down};
}

// Folds a core [p, q, kernel...] into down [q, in], which leaves an ordinary pair.
Factors LayerReader::through_core(const Tensor& up, const Tensor& core, const Tensor& down) const {
  const Tensor right = convert(as_matrix(down), DType::f32);
  if (core.size(1) != right.size(0)) {
    refuse(concat("has factors of different ranks: ", to_string(core.shape()), " and ", to_string(down.shape())));
  }
  Shape shape = core.shape();
  const int64_t in = shape[1] = right.size(1);
  const int64_t ranks = core.size(1);
  const int64_t taps = core.count() / core.size(0) / ranks;
  const Tensor left = convert(core, DType::f32);
  const Tensor folded = Tensor::zeros(shape);
  const std::span<const float> a = left.floats();
  const std::span<const float> b = right.floats();
  const std::span<float> sums = folded.floats();
  for (int64_t index = 0; index < std::ssize(sums); ++index) {
    const int64_t p = index / taps / in;
    for (int64_t q = 0; q < ranks; ++q)
      sums[index] += a[(p * ranks + q) * taps + index % taps] * b[q * in + index / taps % in];
  }
  return pair(up, folded);
}

// With a core, LyCORIS stores the up factor as [rank, out].
Factors LayerReader::lycoris_pair(Role up, Role down, Role core) const {
  if (!has(core)) return pair(factor(up), factor(down));
  return through_core(transposed(as_matrix(factor(up))), factor(core), factor(down));
}

float LayerReader::number(Role role) const {
  if (tensors_.at(role).count() != 1) refuse(concat("has more than one number for its ", suffix_of(role).substr(1)));
  return convert(tensors_.at(role), DType::f32).floats()[0];
}

float LayerReader::scale(int64_t rank) const {
  if (has(Role::rank) && number(Role::rank) != static_cast<float>(rank))
    refuse(concat("has a lora_rank of ", number(Role::rank), ", but factors of rank ", rank));
  if (has(Role::alpha)) return number(Role::alpha) == 0 ? 1 : number(Role::alpha) / static_cast<float>(rank);
  const double stated = stated_.of(style_, rank);
  if (std::abs(stated) > std::numeric_limits<float>::max()) refuse("has an alpha that is infinity in f32");
  return static_cast<float>(stated);
}

std::vector<Delta> LayerReader::products() const {
  std::vector<Delta> deltas;
  if (has_any(Role::down, Role::mid)) deltas.push_back(low_rank());
  if (has_any(Role::hada_1a, Role::hada_2t)) deltas.push_back(hadamard());
  if (has_any(Role::lokr_1, Role::lokr_2t)) deltas.push_back(kronecker());
  for (Delta& delta : deltas) {
    if (stated_.fan_in_fan_out(style_)) transpose(delta, Delta::Transposed::fan_in_fan_out);
  }
  if (has_any(Role::embedding_down, Role::embedding_up)) {
    const Factors factors = pair(factor(Role::embedding_up), factor(Role::embedding_down));
    deltas.push_back({.first = factors, .scale = scale(factors.rank())});
    transpose(deltas.back(), Delta::Transposed::embedding);
  }
  if (has(Role::magnitude)) {
    if (deltas.size() != 1) refuse("has a DoRA magnitude, but is missing its factors or has several kinds");
    add_magnitude(deltas[0]);
  }
  return deltas;
}

Delta LayerReader::low_rank() const {
  const Tensor& up = factor(Role::up);
  const Tensor& down = factor(Role::down);
  if (!has(Role::mid)) return {.first = pair(up, down), .scale = scale(down.size(0))};
  const Tensor& core = factor(Role::mid);
  return {.first = through_core(up, core, down), .scale = scale(down.size(0)), .core = core, .down_before_core = down};
}

Delta LayerReader::hadamard() const {
  Delta delta{.kind = Delta::Kind::hadamard,
              .first = lycoris_pair(Role::hada_1a, Role::hada_1b, Role::hada_1t),
              .second = lycoris_pair(Role::hada_2a, Role::hada_2b, Role::hada_2t),
              .scale = scale(factor(Role::hada_1b).size(0))};
  if (matrix_shape(delta.first.shape()) != matrix_shape(delta.second.shape())) {
    refuse(concat("has LoHa halves of different shapes: ", to_string(delta.first.shape()), " and ",
                  to_string(delta.second.shape())));
  }
  return delta;
}

Delta LayerReader::kronecker() const {
  const bool first_is_pair = !has(Role::lokr_1);
  const bool second_is_pair = !has(Role::lokr_2);
  Delta delta{.kind = Delta::Kind::kronecker};
  delta.first =
      first_is_pair ? pair(factor(Role::lokr_1a), factor(Role::lokr_1b)) : Factors{.down = factor(Role::lokr_1)};
  delta.first.down = as_matrix(delta.first.down);
  delta.second = second_is_pair ? lycoris_pair(Role::lokr_2a, Role::lokr_2b, Role::lokr_2t)
                                : Factors{.down = factor(Role::lokr_2)};
  if (first_is_pair || second_is_pair)
    delta.scale = scale(factor(second_is_pair ? Role::lokr_2b : Role::lokr_1b).size(0));
  if (static_cast<double>(element_count(delta.first.shape())) *
          static_cast<double>(element_count(delta.second.shape())) >
      0x1p40) {
    refuse("has LoKr factors whose product is larger than any model's weight");
  }
  return delta;
}

// Both of the other products transpose factor by factor.
void LayerReader::transpose(Delta& delta, Delta::Transposed reason) const {
  if (delta.shape().size() != 2) refuse("is a convolution, which can't be stored transposed");
  for (Factors* factors : {&delta.first, &delta.second}) {
    if (!factors->down) continue;
    const Tensor down = transposed(as_matrix(factors->down));
    *factors = factors->up ? Factors{down, transposed(as_matrix(factors->up))} : Factors{.down = down};
  }
  delta.transposed = reason;
}

void LayerReader::add_magnitude(Delta& delta) const {
  const Tensor& magnitude = tensors_.at(Role::magnitude);
  const Shape shape = delta.shape();
  // PEFT's is always by outputs, though it gives a convolution's the shape [1, out, 1, 1].
  const bool by_outputs = magnitude.rank() < 2 || magnitude.size(0) > 1 || (magnitude.count() == 1 && shape[0] == 1) ||
                          (magnitude_is_pefts_ && magnitude.rank() > 2 && magnitude.count() == shape[0]);
  delta.magnitude_by_rows = by_outputs == (delta.transposed == Delta::Transposed::no);
  delta.magnitude = magnitude.reshape({magnitude.count()});
  // Flattened factors don't show how many of their columns are the kernel's.
  const bool fits = delta.magnitude_by_rows ? shape[0] == magnitude.count() : shape[1] % magnitude.count() == 0;
  if (!fits)
    refuse(
        concat("has a DoRA magnitude of shape ", to_string(magnitude.shape()), " for a weight of ", to_string(shape)));
}

Shape LayerReader::padded_shape() const {
  if (!has(Role::new_shape)) return {};
  const Tensor sizes = convert(tensors_.at(Role::new_shape), DType::f32);
  Shape shape;
  double count = 1;
  for (const float size : sizes.floats()) {
    count *= size;
    if (size != std::floor(size) || size < 1 || size > 0x1p24F || count > 0x1p40)
      refuse("has a reshape_weight that is no shape");
    shape.push_back(static_cast<int64_t>(size));
  }
  return shape;
}

}  // namespace mutoscope
