#pragma once

#include <optional>
#include <vector>

#include "weights/weights.h"

namespace mutoscope {

struct LinearOptions {
  bool bias = true;
  // Small layers that everything passes through stay f32, whatever the large matmuls use.
  bool keep_f32 = false;
  // Gates and routers are little work, and an error in one spreads, so they are never rounded to 8 bits.
  bool sensitive = false;
  // The axes of a convolution whose kernel is its whole patch, which is a linear layer on the flattened patch.
  Shape kernel;
  bool transient = false;  // See Declaration::transient.
};

// Either size may be one rank's share. With a share of the inputs, the result is summed over the ranks.
class Linear {
 public:
  Linear(const Scope& scope, const Share& in, const Share& out, const LinearOptions& options = {})
      : Linear(std::vector{scope}, in, out, options) {}
  // Layers that share their input, fused into one matmul. Their outputs lie side by side.
  Linear(const std::vector<Scope>& parts, const Share& in, const Share& out, const LinearOptions& options = {});
  // The outputs are these rows of a layer that has `all_rows`, as when a checkpoint fuses several layers.
  Linear(const Scope& scope, int64_t in, int64_t all_rows, const std::vector<Span>& rows, const LinearOptions& options);
  // For a matrix that is not simply its checkpoint's.
  Linear(WeightSet& weights, Declaration matrix, Weight* bias = nullptr);
  Linear(WeightSet& weights, const Layout& matrix)
      : Linear(weights, Declaration{.layout = matrix, .shape = shape_of(matrix), .dtype = weights.ops().type()}) {}

  // x [tokens, in] to [tokens, out], in the layer's own type unless another is asked for.
  Tensor operator()(const Tensor& x, Epilogue epilogue = {}, std::optional<DType> dtype = {}) const;
  void write_to(const Tensor& y, const Tensor& x) const { apply(x, {}, y); }
  // stream += gate * layer(x)
  void add_to(const Tensor& stream, const Tensor& x, const Tensor& gate = {}) const;
  // While the result is held, a quantised matrix is decoded only once.
  std::shared_ptr<const Packed> hold() const { return matrix_->matrix(); }

 private:
  void declare(WeightSet& weights, const Layout& matrix, const Layout& bias, const LinearOptions& options);
  void apply(const Tensor& x, Epilogue epilogue, const Tensor& y) const;
  void multiply(const Tensor& x, Epilogue epilogue, const Tensor& y) const;

  Ops* ops_;
  const Ranks* ranks_;
  Weight* matrix_;
  Weight* bias_ = nullptr;
};

}  // namespace mutoscope
