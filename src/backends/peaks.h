#pragma once

#include <map>

#include "backends/backend.h"

namespace mutoscope {

// A back end's peak rate for each type, measured when it is first asked for.
class Peaks {
 public:
  explicit Peaks(Backend& backend) : backend_(backend) {}

  double operator[](DType type) {
    if (!rates_.contains(type)) rates_[type] = backend_.peak_flops(type);
    return rates_[type];
  }

 private:
  Backend& backend_;
  std::map<DType, double> rates_;
};

}  // namespace mutoscope
