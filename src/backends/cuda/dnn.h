#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "backends/cuda/dnn_graph.h"
#include "backends/cuda/limits.h"
#include "backends/cuda/runtime.h"

namespace mutoscope::cuda {

// Runs cuDNN's graphs, and keeps a plan for each shape, since attention's takes a second to compile.
class Dnn {
 public:
  using NoteSink = std::function<void(std::string)>;

  // `note` hears of the first refusal of each operation.
  Dnn(Device& device, const Limits& limits, NoteSink note);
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
  NoteSink note_;
  cudnnHandle_t handle_ = nullptr;
  std::map<std::string, std::optional<Plan>> plans_;
  std::map<std::string, bool> has_refused_;
};

}  // namespace mutoscope::cuda
