#include "layers/linear.h"

namespace mutoscope {
namespace {

Layout stacked(const std::vector<Scope>& parts, std::string_view leaf, const Shape& shape) {
  Layout layout;
  for (const Scope& part : parts)
    layout.push_back(Piece::whole((part / leaf).name(), shape, std::ssize(layout) * shape[0]));
  return layout;
}

}  // namespace

Linear::Linear(const std::vector<Scope>& parts, int64_t in, int64_t out, const LinearOptions& options)
    : ops_(&parts.at(0).ops()) {
  WeightSet& weights = parts[0].weights();
  Shape stored{out, in};
  stored.insert(stored.end(), options.kernel.begin(), options.kernel.end());
  const Layout layout = stacked(parts, "weight", stored);
  matrix_ = &weights.declare({.layout = layout,
                              .shape = shape_of(layout),
                              .form = Declaration::Form::matrix,
                              .dtype = options.keep_f32 ? DType::f32 : ops_->type()});
  if (options.bias)
    bias_ = &weights.declare({.layout = stacked(parts, "bias", {out}), .shape = {std::ssize(parts) * out}});
}

Linear::Linear(WeightSet& weights, Declaration matrix, Weight* bias) : ops_(&weights.ops()), bias_(bias) {
  matrix.form = Declaration::Form::matrix;
  matrix_ = &weights.declare(std::move(matrix));
}

Tensor Linear::operator()(const Tensor& x, Epilogue epilogue, std::optional<DType> dtype) const {
  const Declaration& matrix = matrix_->declaration();
  Tensor y = ops_->empty({x.size(0), matrix.shape[0]}, dtype.value_or(matrix.dtype));
  apply(x, std::move(epilogue), y);
  return y;
}

void Linear::add_to(const Tensor& stream, const Tensor& x, const Tensor& gate) const {
  apply(x, {.gate = gate, .residual = stream}, stream);
}

void Linear::apply(const Tensor& x, Epilogue epilogue, const Tensor& y) const {
  const Packed& matrix = matrix_->packed();
  if (bias_ != nullptr) epilogue.bias = bias_->tensor();
  const Tensor input = x.dtype() == matrix.dtype ? x : ops_->contiguous(x, matrix.dtype);
  for (SideBranch& branch : matrix_->side_branches) {
    const int64_t rank = branch.down->shape[0];
    if (!branch.gate) branch.gate = ops_->constant({rank}, branch.strength);
    const Tensor narrow = ops_->empty({x.size(0), rank}, matrix.dtype);
    ops_->linear(input, *branch.down, {.gate = branch.gate}, narrow);
    epilogue.terms.push_back({narrow, branch.up.get()});
  }
  ops_->linear(input, matrix, std::move(epilogue), y);
}

}  // namespace mutoscope
