#pragma once

#include <string>
#include <vector>

#include "backends/ops.h"

namespace mutoscope {

struct Measurement {
  std::string name;
  double seconds;           // the median
  double flops = 0;         // for a matmul
  DType type = DType::f32;  // that it multiplies in
  // For a fused kernel: its time over that of a plain pass, which reads and writes as many bytes, taken in turns with
  // it; and that pass's bytes a second, which is the memory's bandwidth.
  double passes = 0;
  double bandwidth = 0;
};

// Times the back end's kernels at the sizes of published models, on random data. Runs those whose name contains
// `filter`.
std::vector<Measurement> measure_kernels(Ops& ops, const std::string& filter);

}  // namespace mutoscope
