#pragma once

#include <cmath>

#include "adapters/svd.h"
#include "adapters/tools.h"

namespace mutoscope {

// Adds up what limiting the rank has lost, layer by layer.
class ErrorTally {
 public:
  // Returns the factors, with the kernel's axes of `shape` put back.
  Factors take(const Truncation& truncation, const std::string& layer, Shape shape) {
    total_ += truncation.total;
    lost_ += truncation.lost;
    if (truncation.lost > result_.worst_error * result_.worst_error * truncation.total) {
      result_.worst_error = std::sqrt(truncation.lost / truncation.total);
      result_.worst_layer = layer;
    }
    shape[0] = truncation.factors.rank();
    return {truncation.factors.up, truncation.factors.down.reshape(shape)};
  }

  ToolResult result(int64_t layers, int64_t tensors) const {
    return {layers, tensors, total_ > 0 ? std::sqrt(lost_ / total_) : 0, result_.worst_error, result_.worst_layer};
  }

 private:
  double total_ = 0;
  double lost_ = 0;
  ToolResult result_;
};

}  // namespace mutoscope
