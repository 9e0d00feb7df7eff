#include "backends/ggml/devices.h"

#include <algorithm>
#include <array>
#include <vector>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope::ggml {
namespace {

// ggml would print a list of its devices, and each failure that we report ourselves.
void start_quietly() {
  ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
}

}  // namespace

bool is_software_driver(std::string_view description) {
  constexpr std::array<std::string_view, 4> kNames{"llvmpipe", "lavapipe", "SwiftShader", "Basic Render"};
  return std::ranges::any_of(kNames,
                             [&](std::string_view name) { return description.find(name) != std::string_view::npos; });
}

ggml_backend_dev_t find_gpu(const std::string& api, int gpu, bool accepts_software) {
  start_quietly();
  ggml_backend_reg_t family = ggml_backend_reg_by_name(api.c_str());
  if (family == nullptr) {
    throw InputError(concat("there is no ", api, " driver that ggml can start. It needs ", api,
                            " 1.2 or later, as in Mesa's package mesa-vulkan-drivers"));
  }
  std::vector<ggml_backend_dev_t> devices;
  for (size_t i = 0; i < ggml_backend_reg_dev_count(family); ++i) {
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(family, i);
    if (accepts_software || !is_software_driver(ggml_backend_dev_description(device))) devices.push_back(device);
  }
  if (devices.empty()) {
    throw InputError(concat("no ", api, " driver has a GPU. Install your GPU's driver, such as Mesa's package ",
                            "mesa-vulkan-drivers, and check that you may open /dev/dri"));
  }
  if (!std::ranges::all_of(devices, shares_host_memory)) std::erase_if(devices, shares_host_memory);
  return devices[gpu % devices.size()];
}

ggml_backend_dev_t find_device(const std::string& name) {
  start_quietly();
  std::string names;
  for (size_t i = 0; i < ggml_backend_dev_count(); ++i) {
    ggml_backend_dev_t device = ggml_backend_dev_get(i);
    if (ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_ACCEL) continue;  // It has only matmuls.
    if (name == ggml_backend_dev_name(device)) return device;
    names += concat(names.empty() ? "" : ", ", ggml_backend_dev_name(device));
  }
  throw InputError(concat("MUTOSCOPE_GGML_DEVICE is ", quote(name), ", but ggml has only ", names));
}

std::optional<int> address_of(ggml_backend_dev_t device) {
  ggml_backend_dev_props properties{};
  ggml_backend_dev_get_props(device, &properties);
  if (properties.type == GGML_BACKEND_DEVICE_TYPE_CPU) return {};
  const std::string_view place = properties.device_id != nullptr ? properties.device_id : properties.name;
  return static_cast<int>(std::hash<std::string_view>()(place) % (1U << 23));
}

bool shares_host_memory(ggml_backend_dev_t device) {
  return ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_GPU ||
         is_software_driver(ggml_backend_dev_description(device));
}

}  // namespace mutoscope::ggml
