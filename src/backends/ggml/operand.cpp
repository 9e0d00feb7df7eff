#include "backends/ggml/operand.h"

namespace mutoscope::ggml {
namespace {

Operand halves_like(const Math& m, const Tensor& x, DType type) {
  return {m.empty(x.shape(), DType::f16), type == DType::f32 ? m.empty(x.shape(), DType::f16) : Tensor()};
}

void split(const Math& m, const Tensor& x, const Operand& into) {
  const Tensor scaled = m.divide(x, into.scale);
  m.copy(scaled, into.high);
  if (into.low) m.subtract(scaled, into.high, into.low);
}

}  // namespace

// The offset serves a row of zeros, and one whose squares are too small for f32.
Tensor scale_for(const Math& m, const Tensor& sum_of_squares) {
  return m.affine(m.map(ggml_sqrt, sum_of_squares), 1.0F / 4096, 1e-22F);
}

Operand operand_of(const Math& m, const Tensor& x, DType type) {
  if (x.dtype() == DType::f16) return {m.packed(x, DType::f16)};
  Operand operand = halves_like(m, x, type);
  operand.scale = m.empty(x.slice(-1, 0, 1).shape());
  for_each_slice({x, operand.high, operand.low, operand.scale}, 1, m.limits().slice / 2, [&m](const Tensors& own) {
    const Tensor values = m.packed(own[0]);
    m.copy(scale_for(m, m.sum_of_squares(values)), own[3]);
    split(m, values, {own[1], own[2], own[3]});
  });
  return operand;
}

Operand operand_with_one_scale(const Math& m, const Tensor& x, DType type) {
  Operand operand = halves_like(m, x, type);
  const Tensor by_row = m.sum_of_squares(x.reshape({x.size(0) * x.size(1), x.count() / x.size(0) / x.size(1)}));
  operand.scale = scale_for(m, m.sum(by_row.reshape({by_row.count()})));
  split(m, x, operand);
  return operand;
}

Tensor product(const Math& m, const Operand& x, const Operand& matrix) {
  Tensor sums = m.matmul(x.high, matrix.high);
  if (x.low) m.add(sums, m.matmul(x.low, matrix.high), sums);
  if (matrix.low) m.add(sums, m.matmul(x.high, matrix.low), sums);
  if (x.scale) m.multiply(sums, x.scale, sums);
  if (matrix.scale) m.multiply(sums, matrix.scale.select(-1, 0).unsqueeze(matrix.scale.rank() - 2), sums);
  return sums;
}

}  // namespace mutoscope::ggml
