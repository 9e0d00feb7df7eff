#pragma once

#include <memory>
#include <string_view>

#include "backends/ops.h"

namespace mutoscope {

// The ggml module exports "mutoscope_create_ggml_backend", which is a BackendFactory except for its argument.
struct GgmlChoice {
  const char* name;   // as --backend has it
  const char* api;    // ggml's name for that family of devices
  bool is_asked_for;  // Otherwise `auto` is trying it, and only a real GPU will do.
  int threads;
  int gpu;
};

// `name` is "auto", "cpu", "cuda", "vulkan" or "reference". 0 threads means one for each usable core.
std::unique_ptr<Backend> create_backend(std::string_view name, int threads, int gpu = 0);
// `type` is "auto", "f32", "bf16", "int8" or "fp8". `usual` is what "auto" means, and what an 8-bit run leaves
// unrounded layers in; without it, that is the back end's fastest type. It may also be the 8-bit format of a model's
// file. "auto" is then int8 for integers, and for fp8 it is a GPU's 8-bit type.
Ops create_ops(std::unique_ptr<Backend> backend, std::string_view type, std::optional<DType> usual = {});
Ops create_ops(std::string_view backend, std::string_view type, int threads, int gpu = 0,
               std::optional<DType> usual = {});

}  // namespace mutoscope
