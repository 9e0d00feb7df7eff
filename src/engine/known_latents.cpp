#include "engine/known_latents.h"

#include <algorithm>

namespace mutoscope {

void KnownLatents::set(int axis, int64_t start, const Tensor& values) {
  if (values.is_placeholder()) {
    values_ = mask_ = Tensor::placeholder(shape_);
    return;
  }
  if (!values_) {
    values_ = Tensor::zeros(shape_);
    mask_ = Tensor::zeros(shape_);
  }
  const int64_t stop = start + values.size(axis);
  copy_elements(values, values_.slice(axis, start, stop));
  const Tensor ones = Tensor::empty(values.shape());
  std::ranges::fill(ones.floats(), 1.0F);
  copy_elements(ones, mask_.slice(axis, start, stop));
}

void KnownLatents::hold(const Tensor& sample) const {
  if (!values_) return;
  const std::span<float> x = sample.floats();
  const std::span<const float> values = values_.floats();
  for (size_t i = 0; const float is_known : mask_.floats()) {
    if (is_known != 0) x[i] = values[i];
    ++i;
  }
}

void KnownLatents::freeze(const Tensor& velocity) const {
  if (!values_) return;
  std::ranges::transform(velocity.floats(), mask_.floats(), velocity.floats().begin(),
                         [](float value, float is_known) { return is_known != 0 ? 0 : value; });
}

}  // namespace mutoscope
