#pragma once

#include <functional>

#include "backends/cuda/paths.h"
#include "backends/ops.h"

namespace mutoscope::cuda {

struct ProbeSize {
  int64_t tokens;
  int64_t width;  // This is a multiple of 128.
};

// A Probe is an operation that takes a fast path if it may. It has the same random inputs on every back end.
struct Probe {
  std::function<Tensor(Ops&, ProbeSize)> run;  // The result is f32 on the host.
  float tolerance;                             // This is a share of the largest result.
};

struct PathProbes {
  Path path;
  const char* name;
  std::vector<Probe> probes;
};

// The result has the paths that a GPU of this compute capability can take, in their order.
std::vector<PathProbes> probes_for(int capability);

}  // namespace mutoscope::cuda
