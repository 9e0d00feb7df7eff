#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace mutoscope {

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);
// "[2, 3]"
std::string to_string(const Shape& shape);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

struct Span {
  int64_t start;
  int64_t count;

  int64_t stop() const { return start + count; }
};

// Memory on a device is not the host's to read. A back end that works in the host's memory has none.
enum class Place : uint8_t { host, device };

// A strided view of shared memory, on the host or on a back end's device. Copying one copies the view, and `const`
// protects the view, not the elements. A negative axis counts from the end.
class Tensor {
 public:
  // No tensor: what an optional argument holds when it is absent.
  Tensor() = default;
  // A contiguous view. `memory` is null for a placeholder, which has a shape and no elements to read.
  Tensor(std::shared_ptr<std::byte> memory, Shape shape, DType dtype, Place place = Place::host);

  // These three are on the host.
  static Tensor empty(Shape shape, DType dtype = DType::f32);
  static Tensor zeros(Shape shape, DType dtype = DType::f32);
  static Tensor from(std::span<const float> values, Shape shape);
  static Tensor placeholder(Shape shape, DType dtype = DType::f32) { return {nullptr, std::move(shape), dtype}; }

  explicit operator bool() const { return present_; }
  bool is_placeholder() const { return memory_ == nullptr; }
  Place place() const { return place_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size(int axis) const { return shape_[position(axis)]; }
  // In elements.
  int64_t stride(int axis) const { return strides_[position(axis)]; }
  int64_t count() const { return element_count(shape_); }
  int64_t bytes() const { return count() * size_of(dtype_); }
  bool is_contiguous() const;

  // All views of a tensor share this.
  const std::shared_ptr<std::byte>& memory() const { return memory_; }
  std::byte* data() const { return memory_.get() + offset_; }
  // All elements of a contiguous f32 tensor on the host.
  std::span<float> floats() const;
  // A row is a run along the last axis. Rows are numbered over all the other axes.
  int64_t row_count() const;
  std::byte* row(int64_t index) const;

  Tensor slice(int axis, int64_t start, int64_t stop) const;
  // Drops the axis.
  Tensor select(int axis, int64_t index) const;
  Tensor operator[](int64_t index) const { return select(0, index); }
  // Needs a contiguous tensor.
  Tensor reshape(Shape shape) const;
  // Splits one axis into several, whatever the strides.
  Tensor unflatten(int axis, const Shape& sizes) const;
  // Joins this axis and the next, which must follow each other in memory.
  Tensor flatten(int axis) const;
  // Puts a new axis of size 1 at this position, which counts from the start.
  Tensor unsqueeze(int axis) const;
  Tensor permute(const std::vector<int>& axes) const;
  // Repeats axes of size 1 and adds leading ones, as NumPy does, with strides of 0.
  Tensor broadcast(const Shape& shape) const;

 private:
  size_t position(int axis) const { return static_cast<size_t>(axis < 0 ? axis + rank() : axis); }

  std::shared_ptr<std::byte> memory_;
  int64_t offset_ = 0;  // in bytes
  Shape shape_;
  Shape strides_;
  DType dtype_ = DType::f32;
  Place place_ = Place::host;
  bool present_ = false;
};

inline Tensor block_of(const Tensor& matrix, Span rows, Span columns) {
  return matrix.slice(0, rows.start, rows.stop()).slice(1, columns.start, columns.stop());
}

// The result has size 1 on each axis that x is broadcast along.
Tensor without_repeats(const Tensor& x);

// These work on host tensors of any strides, in plain scalar code.
void copy_elements(const Tensor& from, const Tensor& to);
// A new contiguous tensor, or a placeholder for one.
Tensor convert(const Tensor& tensor, DType dtype);
// f32, or a placeholder if the tensor is one.
Tensor zeros_like(const Tensor& tensor);
bool all_finite(const Tensor& tensor);

}  // namespace mutoscope
