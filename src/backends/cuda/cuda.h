#pragma once

#include <memory>
#include <string>

#include "backends/backend.h"
#include "backends/cuda/limits.h"
#include "backends/cuda/paths.h"

namespace mutoscope {

struct CudaOptions {
  std::string cache_folder;  // This is for the tuner and the check on first use, and may be empty.
  cuda::Limits limits;
  int gpu = 0;                         // This is an index into the visible GPUs, modulo their count.
  std::optional<cuda::PathSet> paths;  // If these are given, they are taken unchecked.
};

// Throws an InputError with the cause if there is no GPU that it can use.
std::unique_ptr<Backend> create_cuda_backend(const CudaOptions& options);

}  // namespace mutoscope
