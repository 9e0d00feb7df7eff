#pragma once

#include <memory>
#include <string>

#include "backends/backend.h"

namespace mutoscope {

struct CpuOptions {
  int threads;
  std::string cache_folder;  // for the tuner; empty for none
  // Sends f32 products through oneDNN, as bf16 ones go on a processor with bf16 instructions. It is slower, and lets
  // tests reach that code on any processor.
  bool onednn_for_f32 = false;
};

std::unique_ptr<Backend> create_cpu_backend(const CpuOptions& options);

}  // namespace mutoscope
