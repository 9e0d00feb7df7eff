#pragma once

#include <memory>
#include <string>

#include "backends/backend.h"
#include "backends/cuda/limits.h"

namespace mutoscope {

struct CudaOptions {
  std::string cache_folder;  // for the tuner; empty for none
  cuda::Limits limits;
  int gpu = 0;  // This is an index into the visible GPUs, modulo their count.
};

// Throws an InputError with the cause if there is no GPU that it can use.
std::unique_ptr<Backend> create_cuda_backend(const CudaOptions& options);

}  // namespace mutoscope
