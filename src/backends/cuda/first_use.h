#pragma once

#include <functional>

#include "backends/cuda/paths.h"
#include "backends/cuda/runtime.h"
#include "backends/ops.h"

// The first time that this build meets a GPU, a driver and NVIDIA's libraries, it checks them.
namespace mutoscope::cuda {

// The checks run on a back end of their own, which is made only if some verdict is unknown.
struct Examinee {
  Ops ops;
  Paths& paths;
};

// A kernel's crash leaves the GPU useless to this process. The next one can use it, so the CPU is no substitute.
class CrashedInCheck : public RunError {
 public:
  using RunError::RunError;
};

struct Verdicts {
  PathSet right;
  std::vector<std::string> faults;
};

// Verdicts are kept in `cache_folder`. It throws an InputError if even the plain paths are wrong.
Verdicts check_paths(const Device& device, const std::string& cache_folder,
                     const std::function<Examinee()>& make_examinee);

}  // namespace mutoscope::cuda
