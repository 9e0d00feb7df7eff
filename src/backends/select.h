#pragma once

#include <memory>
#include <string_view>

#include "backends/ops.h"

namespace mutoscope {

// `name` is "auto", "cpu", "cuda" or "reference". 0 threads means one for each usable core.
std::unique_ptr<Backend> create_backend(std::string_view name, int threads, int gpu = 0);
// `type` is "auto", "f32" or "bf16".
Ops create_ops(std::string_view backend, std::string_view type, int threads, int gpu = 0);

}  // namespace mutoscope
