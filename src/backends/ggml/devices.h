#pragma once

#include <ggml-backend.h>

#include <optional>
#include <string>
#include <string_view>

namespace mutoscope::ggml {

// A software driver runs a GPU's shaders on the CPU, far more slowly than the cpu back end runs. ggml lists one only if
// it is asked to, but then as a GPU.
bool is_software_driver(std::string_view description);

// `api` is ggml's name for a family of devices. `gpu` is an index into its GPUs, modulo their count, and integrated
// ones count only if there is no card. If there is none, it throws an InputError with the cause.
ggml_backend_dev_t find_gpu(const std::string& api, int gpu, bool accepts_software);
// `name` is ggml's, such as "Vulkan1" or "CPU".
ggml_backend_dev_t find_device(const std::string& name);

// Processes on one machine get the same result for the same GPU. ggml's CPU device has none, since they may share it.
std::optional<int> address_of(ggml_backend_dev_t device);

// The result is true if the device's memory is the host's own.
bool shares_host_memory(ggml_backend_dev_t device);

}  // namespace mutoscope::ggml
