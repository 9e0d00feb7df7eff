#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "backends/cuda/dnn_graph.h"
#include "backends/cuda/limits.h"
#include "backends/cuda/paths.h"
#include "backends/cuda/runtime.h"

namespace mutoscope::cuda {

// Runs cuDNN's graphs, and keeps a plan for each shape. docs/gpu-internals.md says why one plan won't serve all.
class Dnn {
 public:
  Dnn(Device& device, const Limits& limits, Paths& paths) : device_(device), limits_(limits), paths_(paths) {}
  Dnn(const Dnn&) = delete;
  Dnn& operator=(const Dnn&) = delete;
  ~Dnn();

  // Whether it is aligned and small enough to be an operand.
  bool can_take(const Tensor& x) const;
  // Both return false, having written nothing, if cuDNN has no engine. dnn_graph.h gives the shapes.
  bool attention(const Tensor& q, const Tensor& k, const Tensor& v, float scale, const Tensor& y);
  bool convolve(const Tensor& x, const Tensor& filter, const Tensor& y);

 private:
  struct Plan {
    Descriptor descriptor;
    int64_t workspace_bytes;
  };

  bool run(const char* name, const std::vector<Tensor>& operands, float* scalar,
           const std::function<Descriptor()>& describe);
  // Throws a Refusal.
  Plan plan_for(const Descriptor& operation, DType dtype) const;

  Device& device_;
  Limits limits_;
  Paths& paths_;
  cudnnHandle_t handle_ = nullptr;  // made on first use, since that loads much
  std::map<std::string, std::optional<Plan>> plans_;
};

}  // namespace mutoscope::cuda
