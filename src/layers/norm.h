#pragma once

#include "weights/weights.h"

namespace mutoscope {

// A norm with a learned gain, and perhaps a bias. It gives what the next matmul takes: the type of the large matmuls.
class LearnedNorm {
 public:
  static LearnedNorm rms(Weight& gain, Ops& ops, float eps) { return {ops, Norm::Kind::rms, eps, &gain, nullptr}; }
  static LearnedNorm rms(const Scope& scope, int64_t width, float eps) {
    return rms((scope / "weight").plain({width}), scope.ops(), eps);
  }
  static LearnedNorm layer(const Scope& scope, int64_t width, float eps) {
    return {scope.ops(), Norm::Kind::layer, eps, &(scope / "weight").plain({width}), &(scope / "bias").plain({width})};
  }
  // One that stores its gain less 1.
  static LearnedNorm layer_plus_one(const Scope& scope, int64_t width, float eps) {
    Weight& gain = (scope / "weight").rewritten({width}, [](float stored) { return stored + 1; });
    return {scope.ops(), Norm::Kind::layer, eps, &gain, &(scope / "bias").plain({width})};
  }

  Tensor operator()(const Tensor& x, Activation activation = Activation::none) const {
    return ops_->normalize(x, norm(), ops_->type(), activation);
  }

  Norm norm() const { return {kind_, eps_, gain_->tensor(), bias_ == nullptr ? Tensor() : bias_->tensor()}; }

 private:
  LearnedNorm(Ops& ops, Norm::Kind kind, float eps, Weight* gain, Weight* bias)
      : ops_(&ops), kind_(kind), eps_(eps), gain_(gain), bias_(bias) {}

  Ops* ops_;
  Norm::Kind kind_;
  float eps_;
  Weight* gain_;
  Weight* bias_;
};

// A GroupNorm's statistics span all of a tensor's pixels, and each group's channels.
class GroupNorm {
 public:
  GroupNorm(const Scope& scope, int64_t channels, int64_t groups, float eps)
      : ops_(&scope.ops()),
        groups_(groups),
        eps_(eps),
        gain_(&(scope / "weight").plain({channels})),
        bias_(&(scope / "bias").plain({channels})) {}

  // `x` is contiguous, with its channels last, and the result is f32. Each group becomes one row of a LayerNorm.
  Tensor operator()(const Tensor& x) const {
    const auto groups_of = [this](const Tensor& all) {
      return all.reshape({all.row_count(), groups_, all.size(-1) / groups_}).permute({1, 0, 2});
    };
    Tensor rows = ops_->contiguous(groups_of(x), DType::f32).reshape({groups_, x.count() / groups_});
    rows = ops_->normalize(rows, {Norm::Kind::layer, eps_}, DType::f32);
    Tensor y = ops_->empty(x.shape(), DType::f32);
    ops_->copy(rows.reshape(groups_of(y).shape()), groups_of(y));
    ops_->multiply(y, gain_->tensor(), y);
    ops_->add(y, bias_->tensor(), y);
    return y;
  }

 private:
  Ops* ops_;
  int64_t groups_;
  float eps_;
  Weight* gain_;
  Weight* bias_;
};

}  // namespace mutoscope
