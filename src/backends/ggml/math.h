#pragma once

#include <optional>

#include "backends/ggml/queue.h"
#include "backends/ggml/slicing.h"

namespace mutoscope::ggml {

// Math has ggml's operations for our tensors, with NumPy's manners. It hides what they ask of their inputs' types,
// strides, alignment and size. Results are new, contiguous f32 tensors in scratch memory, so callers work in slices.
class Math {
 public:
  using Function = ggml_tensor* (*)(ggml_context*, ggml_tensor*);

  explicit Math(Queue& queue) : queue_(queue) {}

  Queue& queue() const { return queue_; }
  const Limits& limits() const { return queue_.limits(); }

  Tensor empty(Shape shape, DType dtype = DType::f32) const;
  void fill(const Tensor& y, float value) const;
  // The result is first, first + 1, and so on.
  Tensor range(int64_t first, int64_t count) const;

  // It converts the type. ggml's rounding to bf16 turns some NaNs into numbers, so `copy_with_nans` has its own.
  void copy(const Tensor& x, const Tensor& y) const;
  void copy_with_nans(const Tensor& x, const Tensor& y) const;
  // From now on `copy` is `copy_with_nans`, as it must be on a device whose arithmetic makes such NaNs.
  void keep_nans(bool keeps) { keeps_nans_ = keeps; }
  // The result is contiguous and aligned. It is x itself if that will do.
  Tensor packed(const Tensor& x, DType dtype = DType::f32) const;
  // The same for u8 [rows, bytes] of a GGUF type's blocks.
  Tensor packed_blocks(const Tensor& bytes) const;

  // b is broadcast to a. If y is given, the result goes there. It may be a.
  Tensor add(const Tensor& a, const Tensor& b, const Tensor& y = {}) const { return pair_up(ggml_add, a, b, y); }
  Tensor subtract(const Tensor& a, const Tensor& b, const Tensor& y = {}) const { return pair_up(ggml_sub, a, b, y); }
  Tensor multiply(const Tensor& a, const Tensor& b, const Tensor& y = {}) const { return pair_up(ggml_mul, a, b, y); }
  Tensor divide(const Tensor& a, const Tensor& b, const Tensor& y = {}) const { return pair_up(ggml_div, a, b, y); }

  // `function` is one of ggml's on single elements, such as ggml_sqrt.
  Tensor map(Function function, const Tensor& x) const;
  // The result is x * factor + offset.
  Tensor affine(const Tensor& x, float factor, float offset = 0) const;
  Tensor clamp(const Tensor& x, float least, float most) const;
  // These two divide whole numbers below 2^22 that are not negative.
  Tensor quotient(const Tensor& x, int64_t divisor) const;
  Tensor remainder(const Tensor& x, int64_t divisor) const;

  // These three work along the last axis. A sum keeps that axis, with size 1.
  Tensor sum(const Tensor& x) const { return by_rows(ggml_sum_rows, x, 1); }
  Tensor sum_of_squares(const Tensor& x) const { return sum(map(ggml_sqr, x)); }
  Tensor softmax(const Tensor& x) const { return by_rows(ggml_soft_max, x, x.size(-1)); }

  // The inputs of the rest are small enough to be bound whole. With `blocks`, a matrix is u8 [rows, bytes] of those.

  // It takes x [groups, rows, width] to each group's largest values, [groups, 1, width].
  Tensor largest_of_rows(const Tensor& x) const;
  // Each value of x [rows, width] becomes its place in its row's descending order, from 0.
  Tensor ranks(const Tensor& x) const;
  // It gives the rows of a matrix that `indexes` [count] names, as [count, width].
  Tensor gather(const Tensor& matrix, const Tensor& indexes, std::optional<DType> blocks = {}) const;
  // x [..., rows, depth] times the transpose of matrix [..., columns, depth] is [..., rows, columns]. The sums are f32,
  // but the device may round both inputs to f16 or fewer bits.
  Tensor matmul(const Tensor& x, const Tensor& matrix, std::optional<DType> blocks = {}) const;
  // q [heads, queries, dim] is already scaled. k and v [heads, keys, dim] and the optional mask [queries, keys] are
  // f16. The result is [queries, heads, dim]. The device may round q to f16, and sum the weighted values in f16.
  Tensor flash_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask) const;

 private:
  using Binary = ggml_tensor* (*)(ggml_context*, ggml_tensor*, ggml_tensor*);
  using Unary = std::function<ggml_tensor*(ggml_context*, ggml_tensor*)>;

  Tensor widened(const Tensor& x) const;
  void convert(const Tensor& x, const Tensor& y) const;
  Tensor pair_up(Binary function, const Tensor& a, const Tensor& b, const Tensor& y) const;
  Tensor each(const Unary& function, const Tensor& x) const;
  Tensor by_rows(Function function, const Tensor& x, int64_t width) const;
  void for_each_binding(Tensors tensors, bool needs_rows, const std::function<void(const Tensors&)>& visit) const;

  Queue& queue_;
  bool keeps_nans_ = true;
};

}  // namespace mutoscope::ggml
