#pragma once

#include "core/tensor.h"

namespace mutoscope {

// The part of one stream that is given and not sampled, such as a first frame or a keyframe: its values, and a mask.
class KnownLatents {
 public:
  // Nothing is known at first, and that takes no memory.
  explicit KnownLatents(Shape shape = {}) : shape_(std::move(shape)) {}

  // The stream has these values from `start` on, along one axis. They may be a placeholder, which only counts.
  void set(int axis, int64_t start, const Tensor& values);

  // Both work in place on contiguous f32 tensors on the host. The first writes the known values into a sample, and the
  // second makes a velocity leave them as they are.
  void hold(const Tensor& sample) const;
  void freeze(const Tensor& velocity) const;

  int64_t bytes() const { return values_ ? values_.bytes() + mask_.bytes() : 0; }

 private:
  Shape shape_;
  Tensor values_;
  Tensor mask_;  // It is 1 where the value is known, and 0 elsewhere.
};

}  // namespace mutoscope
