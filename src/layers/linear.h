#pragma once

#include <optional>
#include <vector>

#include "weights/weights.h"

namespace mutoscope {

struct LinearOptions {
  bool bias = true;
  // Small layers that everything passes through stay f32, whatever the large products use.
  bool keep_f32 = false;
  // The axes of a convolution whose kernel is its whole patch, which is a linear layer on the flattened patch.
  Shape kernel;
};

class Linear {
 public:
  Linear(const Scope& scope, int64_t in, int64_t out, const LinearOptions& options = {})
      : Linear(std::vector{scope}, in, out, options) {}
  // Layers that share their input, fused into one product. Their outputs lie side by side.
  Linear(const std::vector<Scope>& parts, int64_t in, int64_t out, const LinearOptions& options = {});
  // For a matrix that is not simply its checkpoint's.
  Linear(WeightSet& weights, Declaration matrix, Weight* bias = nullptr);

  // x [tokens, in] to [tokens, out], in the layer's own type unless another is asked for.
  Tensor operator()(const Tensor& x, Epilogue epilogue = {}, std::optional<DType> dtype = {}) const;
  void write_to(const Tensor& y, const Tensor& x) const { apply(x, {}, y); }
  // stream += gate * layer(x)
  void add_to(const Tensor& stream, const Tensor& x, const Tensor& gate = {}) const;

 private:
  void apply(const Tensor& x, Epilogue epilogue, const Tensor& y) const;

  Ops* ops_;
  Weight* matrix_;
  Weight* bias_ = nullptr;
};

}  // namespace mutoscope
