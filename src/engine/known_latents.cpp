#include "engine/known_latents.h"

#include <algorithm>
#include <cmath>

namespace mutoscope {
namespace {

bool is_partial(float strength) { return strength > 0 && strength < 1; }

}  // namespace

bool KnownLatents::allocate_for(const Tensor& values) {
  if (values.is_placeholder()) {
    values_ = mask_ = Tensor::placeholder(shape_);
  } else if (!values_) {
    values_ = Tensor::zeros(shape_);
    mask_ = Tensor::zeros(shape_);
  }
  return !values_.is_placeholder();
}

void KnownLatents::for_each_known(const Tensor& tensor, const auto& change) const {
  if (!values_) return;
  const std::span<float> elements = tensor.floats();
  const std::span<const float> values = values_.floats();
  const std::span<const float> mask = mask_.floats();
  for (size_t i = 0; i < mask.size(); ++i) {
    if (mask[i] != 0) change(elements[i], i, values[i], mask[i]);
  }
}

void KnownLatents::set(int axis, int64_t start, const Tensor& values, float strength) {
  set([&](const Tensor& stream) { return stream.slice(axis, start, start + values.size(axis)); }, values, strength);
}

void KnownLatents::set(const View& part, const Tensor& values, float strength) {
  is_partial_ = is_partial_ || is_partial(strength);
  if (!allocate_for(values)) return;
  copy_elements(values, part(values_));
  copy_elements(Tensor::from({&strength, 1}, {1}).broadcast(values.shape()), part(mask_));
}

void KnownLatents::set_noised(const View& part, const Tensor& values, const Tensor& where) {
  if (!allocate_for(values)) return;
  KnownLatents added(shape_);
  added.set(part, values);
  if (where) copy_elements(where.broadcast(values.shape()), part(added.mask_));
  const std::span<float> mask = mask_.floats();
  // Clean values that were set before stay as they are.
  added.for_each_known(values_, [&](float& own, size_t i, float value, float /*known*/) {
    if (mask[i] <= 0) std::tie(own, mask[i]) = std::tie(value, kNoised);
  });
}

Tensor KnownLatents::seen(const Tensor& sample) const {
  if (!is_partial_) return sample;
  Tensor blend = convert(sample, DType::f32);
  for_each_known(blend, [](float& x, size_t /*i*/, float value, float strength) {
    if (is_partial(strength)) x = std::lerp(x, value, strength);
  });
  return blend;
}

void KnownLatents::unsee(const Tensor& sample) const {
  for_each_known(sample, [](float& x, size_t /*i*/, float value, float strength) {
    if (is_partial(strength)) x = value + (x - value) / (1 - strength);
  });
}

void KnownLatents::hold(const Tensor& sample) const {
  for_each_known(sample, [](float& x, size_t /*i*/, float value, float strength) {
    if (strength == 1) x = value;
  });
}

void KnownLatents::freeze(const Tensor& velocity) const {
  for_each_known(velocity, [](float& v, size_t /*i*/, float /*value*/, float strength) {
    if (strength == 1) v = 0;
  });
}

// A partly known element heads for the clean value that the transformer predicts from what it saw.
void KnownLatents::steer(const Tensor& velocity, const Tensor& sample, float sigma) const {
  freeze(velocity);
  const std::span<const float> x = sample.floats();
  for_each_known(velocity, [&](float& v, size_t i, float value, float strength) {
    if (strength == kNoised) v = (x[i] - value) / sigma;
    if (is_partial(strength)) v += strength * (x[i] - value) / sigma;
  });
}

void KnownLatents::settle(const Tensor& sample) const {
  for_each_known(sample, [](float& x, size_t /*i*/, float value, float strength) {
    x = is_partial(strength) ? std::lerp(x, value, strength) : value;
  });
}

}  // namespace mutoscope
