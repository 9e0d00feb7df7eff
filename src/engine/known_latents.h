#pragma once

#include "core/tensor.h"

namespace mutoscope {

// Known latents are the part of one stream that is given and not sampled, such as a first frame or a keyframe. They are
// stored as values and a mask.
class KnownLatents {
 public:
  // A new object has no known values, and allocates nothing.
  explicit KnownLatents(Shape shape = {}) : shape_(std::move(shape)) {}

  // The stream has these values from `start` on, along `axis`. A plan may pass a placeholder, which only counts bytes.
  void set(int axis, int64_t start, const Tensor& values);

  // Both methods work in place on contiguous f32 tensors on the host. `hold` writes the known values into a sample, and
  // `freeze` sets the velocity to 0 where the values are known.
  void hold(const Tensor& sample) const;
  void freeze(const Tensor& velocity) const;

  int64_t bytes() const { return values_ ? values_.bytes() + mask_.bytes() : 0; }

 private:
  Shape shape_;
  Tensor values_;
  Tensor mask_;  // The mask is 1 where the value is known, and 0 elsewhere.
};

}  // namespace mutoscope
