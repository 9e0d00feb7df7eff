#include "layers/linear.h"

#include <stdexcept>

namespace mutoscope {

Linear::Linear(const std::vector<Scope>& parts, const Share& in, const Share& out, const LinearOptions& options)
    : ops_(&parts.at(0).ops()), ranks_(&parts[0].weights().ranks()) {
  Layout matrix;
  Layout bias;
  for (const Scope& part : parts) {
    const int64_t row = std::ssize(matrix) * out.count;
    Piece& piece =
        matrix.emplace_back(Piece::shared((part / "weight").name(), out, in.times(element_count(options.kernel)), row));
    piece.shape = {out.whole, in.whole};
    piece.shape.insert(piece.shape.end(), options.kernel.begin(), options.kernel.end());
    bias.push_back(Piece::shared((part / "bias").name(), out, row));
  }
  declare(parts[0].weights(), matrix, bias, options);
}

Linear::Linear(const Scope& scope, int64_t in, int64_t all_rows, const std::vector<Span>& rows,
               const LinearOptions& options)
    : ops_(&scope.ops()), ranks_(&scope.weights().ranks()) {
  Piece matrix = Piece::whole((scope / "weight").name(), {all_rows, in});
  Piece bias = Piece::whole((scope / "bias").name(), {all_rows});
  matrix.rows = bias.rows = rows;
  declare(scope.weights(), {matrix}, {bias}, options);
}

void Linear::declare(WeightSet& weights, const Layout& matrix, const Layout& bias, const LinearOptions& options) {
  matrix_ = &weights.declare({.layout = matrix,
                              .shape = shape_of(matrix),
                              .form = Declaration::Form::matrix,
                              .dtype = options.keep_f32 ? DType::f32 : ops_->type(),
                              .sensitive = options.sensitive || options.keep_f32,
                              .transient = options.transient});
  if (options.bias) bias_ = &weights.declare({.layout = bias, .shape = {shape_of(bias)[0]}});
}

Linear::Linear(WeightSet& weights, Declaration matrix, Weight* bias)
    : ops_(&weights.ops()), ranks_(&weights.ranks()), bias_(bias) {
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

// A gate distributes over the ranks' parts, so if one rank adds the bias and the residual, their sum is the result.
void Linear::apply(const Tensor& x, Epilogue epilogue, const Tensor& y) const {
  if (bias_ != nullptr) epilogue.bias = bias_->tensor();
  if (!matrix_->declaration().layout[0].lacks_columns()) return multiply(x, std::move(epilogue), y);
  if (epilogue.activation != Activation::none) throw std::logic_error("part of a sum can't be activated");
  if (!ranks_->is_first_shard()) epilogue = {.gate = epilogue.gate};
  const bool in_place = y.dtype() == DType::f32 && y.is_contiguous();
  const Tensor sum = in_place ? y : ops_->empty(y.shape(), DType::f32);
  multiply(x, std::move(epilogue), sum);
  ranks_->sum_over_shards(*ops_, sum);
  if (!in_place) ops_->copy(sum, y);
}

void Linear::multiply(const Tensor& x, Epilogue epilogue, const Tensor& y) const {
  const std::shared_ptr<const Packed> held = hold();
  const Packed& matrix = *held;
  const Tensor input = x.dtype() == matrix.dtype ? x : ops_->contiguous(x, matrix.dtype);
  std::vector<std::unique_ptr<Packed>> ups;
  for (auto& [factors, strength, gate] : matrix_->side_branches) {
    if (!gate) gate = factors->gate(strength);
    const Tensor narrow = ops_->empty({x.size(0), factors->rank()}, matrix.dtype);
    ops_->linear(input, *factors->down(matrix.dtype), {.gate = gate}, narrow);
    epilogue.terms.push_back({narrow, ups.emplace_back(factors->up(matrix.dtype)).get()});
  }
  ops_->linear(input, matrix, std::move(epilogue), y);
}

}  // namespace mutoscope
