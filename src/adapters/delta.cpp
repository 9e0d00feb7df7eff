#include "adapters/delta.h"

#include <algorithm>

namespace mutoscope {
namespace {

Tensor kronecker(const Tensor& outer, const Tensor& inner) {
  Tensor result = Tensor::empty({outer.size(0) * inner.size(0), outer.size(1) * inner.size(1)});
  auto next = result.floats().begin();
  for (int64_t row = 0; row < result.size(0); ++row) {
    const std::span<const float> inner_row = inner[row % inner.size(0)].floats();
    const std::span<const float> outer_row = outer[row / inner.size(0)].floats();
    for (const float factor : outer_row) {
      next = std::ranges::transform(inner_row, next, [factor](float value) { return factor * value; }).out;
    }
  }
  return result;
}

}  // namespace

Shape matrix_shape(const Shape& shape) {
  if (shape.empty()) return {1, 1};
  return {shape[0], element_count({shape.begin() + 1, shape.end()})};
}

Tensor scaled(const Tensor& tensor, float factor) {
  Tensor result = convert(tensor, DType::f32);
  for (float& value : result.floats()) value *= factor;
  return result;
}

Tensor times(Ops& ops, const Tensor& rows, const Packed& matrix) {
  const Tensor product = ops.empty({rows.size(0), matrix.shape[0]}, DType::f32);
  ops.linear(ops.backend().to_device(rows), matrix, {}, product);
  return ops.backend().to_host(product);
}

Shape Factors::shape() const {
  Shape shape = down.shape();
  if (up) shape[0] = up.size(0);
  return shape;
}

Tensor Factors::product(Ops& ops) const {
  if (!up) return convert(as_matrix(down), DType::f32);
  const auto right = ops.backend().pack_matrix(convert(as_matrix(down), DType::f32).permute({1, 0}), DType::f32);
  return times(ops, convert(as_matrix(up), DType::f32), *right);
}

Shape Delta::shape() const {
  if (kind != Kind::kronecker) return first.shape();
  Shape shape = second.shape();
  shape[0] *= first.shape()[0];
  shape[1] *= first.shape()[1];
  return shape;
}

std::string_view Delta::kind_name() const {
  if (magnitude) return "DoRA";
  switch (kind) {
    case Kind::low_rank: return first.down.rank() > 2 ? "LoCon" : "LoRA";
    case Kind::hadamard: return "LoHa";
    case Kind::kronecker: return "LoKr";
    case Kind::whole: return "whole delta";
    case Kind::replacement: break;
  }
  return "set_weight";
}

Tensor Delta::dense(Ops& ops) const {
  Tensor result = first.product(ops);
  if (kind == Kind::kronecker) result = kronecker(result, second.product(ops));
  const std::span<float> values = result.floats();
  if (kind == Kind::hadamard) {
    const Tensor other = second.product(ops);
    std::ranges::transform(values, other.floats(), values.begin(), std::multiplies());
  }
  for (float& value : values) value *= scale;
  return result;
}

}  // namespace mutoscope
