#pragma once

#include "layers/linear.h"

namespace mutoscope {

struct ExpertsShape {
  int64_t count;
  int64_t chosen;  // for each token
  int64_t hidden;
  bool normalizes;  // the chosen ones' weights to a sum of 1
};

// The same matrix of every expert. Plain ones are one weight, whose groups are multiplied at once. Quantised ones stay
// so, and only those that some token has chosen are decoded.
class ExpertMatrices {
 public:
  ExpertMatrices(const Scope& experts, int64_t count, const char* name, const Share& in, const Share& out);

  // x [rows, in] to [rows, out]. The epilogue has only an activation and a gate.
  Tensor operator()(const Tensor& x, Groups groups, const Epilogue& epilogue, DType dtype) const;

 private:
  Ops* ops_;
  int64_t out_;
  Weight* stack_ = nullptr;
  std::vector<Weight*> quantized_;
};

// A mixture of SwiGLU feed-forwards, under transformers' names. Every rank holds the same hidden channels of each.
class MixtureOfExperts {
 public:
  MixtureOfExperts(const Scope& scope, int64_t width, const ExpertsShape& shape);

  // From x [tokens, width] to f32. It waits for the device, since the host does the routing.
  Tensor operator()(const Tensor& x) const;

 private:
  struct Route {
    int64_t expert;
    int64_t token;
    float weight;
  };

  // Sorted by expert.
  std::vector<Route> route(const Tensor& x) const;

  WeightSet* weights_;
  ExpertsShape shape_;
  Share hidden_;
  Linear router_;
  ExpertMatrices gate_;
  ExpertMatrices up_;
  ExpertMatrices down_;
};

}  // namespace mutoscope
