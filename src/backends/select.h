#pragma once

#include <memory>
#include <string_view>

#include "backends/ops.h"

namespace mutoscope {

// `name` is "auto", "cpu", "cuda" or "reference". 0 threads means one for each usable core.
std::unique_ptr<Backend> create_backend(std::string_view name, int threads, int gpu = 0);
// `type` is "auto", "f32", "bf16", "int8" or "fp8". `usual` is what "auto" means, and what an 8-bit run leaves
// unrounded layers in; without it, that is the back end's fastest type. It may also be the 8-bit format of a model's
// file. "auto" is then int8 for integers, and for fp8 it is a GPU's 8-bit type.
Ops create_ops(std::unique_ptr<Backend> backend, std::string_view type, std::optional<DType> usual = {});
Ops create_ops(std::string_view backend, std::string_view type, int threads, int gpu = 0,
               std::optional<DType> usual = {});

}  // namespace mutoscope
