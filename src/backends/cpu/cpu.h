#pragma once

#include <memory>
#include <string>

#include "backends/backend.h"

namespace mutoscope {

struct CpuOptions {
  int threads;
  std::string cache_folder;  // for the tuner; empty for none
  // Sends int8 matmuls through oneDNN even where our own kernels are faster, so that tests reach that code on any
  // processor.
  bool prefers_onednn = false;
};

std::unique_ptr<Backend> create_cpu_backend(const CpuOptions& options);

}  // namespace mutoscope
