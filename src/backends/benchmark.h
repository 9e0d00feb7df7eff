#pragma once

#include <string>
#include <vector>

#include "backends/ops.h"

namespace mutoscope {

struct Measurement {
  std::string name;
  double seconds;     // the median
  double flops = 0;   // for a product
  double passes = 0;  // for a fused kernel: its time over that of one in-place pass, taken in turns with it
};

// Times the back end's kernels at Wan 1.3B's sizes, on random data. Runs those whose name contains `filter`.
std::vector<Measurement> measure_kernels(Ops& ops, const std::string& filter);

}  // namespace mutoscope
