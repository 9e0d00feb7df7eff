#pragma once

#include <functional>

#include "core/tensor.h"

namespace mutoscope {

// Known latents are the part of one stream that is given and not sampled: a first frame, a keyframe, a sound, what a
// mask keeps, or the end of the video so far. They are stored as values and a mask, and are known in one of two ways.
// - Clean latents have a strength S. The transformer sees (1 - S) * sample + S * value there, so its family gives
//   those tokens (1 - S) times the timestep.
// - Noised latents suit any transformer. They have the noise level of the rest, and only their destination is fixed.
//
// Samples and velocities are contiguous f32 tensors on the host, and are changed in place.
class KnownLatents {
 public:
  // A View picks a part of a tensor that has the stream's shape.
  using View = std::function<Tensor(const Tensor& stream)>;

  // A new object has no known values, and allocates nothing.
  explicit KnownLatents(Shape shape = {}) : shape_(std::move(shape)) {}

  // The stream has these clean values from `start` on, along `axis`. A plan may pass a placeholder to any of the three
  // setters, which only counts bytes.
  void set(int axis, int64_t start, const Tensor& values, float strength = 1);
  void set(const View& part, const Tensor& values, float strength = 1);
  // `where` broadcasts to `values`, and is 1 where they are known and 0 elsewhere. Without it, all are known.
  void set_noised(const View& part, const Tensor& values, const Tensor& where = {});

  // The result is what the transformer sees of a sample. It is the sample itself unless a strength is below 1.
  Tensor seen(const Tensor& sample) const;
  // `unsee` is the inverse of `seen`.
  void unsee(const Tensor& sample) const;
  // `hold` writes the clean values of strength 1 into a sample, and `freeze` sets their velocity to 0.
  void hold(const Tensor& sample) const;
  void freeze(const Tensor& velocity) const;
  // `steer` turns the transformer's velocity for `seen(sample)` into the velocity that the sampler follows.
  void steer(const Tensor& velocity, const Tensor& sample, float sigma) const;
  // `settle` turns a sample without noise into the result.
  void settle(const Tensor& sample) const;

  int64_t bytes() const { return values_ ? (is_partial_ ? 3 : 2) * values_.bytes() : 0; }

 private:
  static constexpr float kNoised = -1;

  // The result is false in a plan.
  bool allocate_for(const Tensor& values);
  // `change` gets each known element of `tensor`, with its index, its known value and its entry in the mask.
  void for_each_known(const Tensor& tensor, const auto& change) const;

  Shape shape_;
  Tensor values_;
  Tensor mask_;  // The mask holds a clean value's strength, kNoised, or 0 where nothing is known.
  bool is_partial_ = false;
};

}  // namespace mutoscope
