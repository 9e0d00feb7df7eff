#pragma once

#include <optional>

#include "backends/backend.h"
#include "backends/ggml/first_use.h"
#include "backends/ggml/memory.h"

namespace mutoscope::ggml {

struct Options {
  std::string name;  // of the back end, as --backend has it
  ggml_backend_dev_t device;
  int threads = 1;  // Only ggml's CPU device has any.
  Limits limits;
  std::string cache_folder;        // With none, every back end is checked anew.
  std::optional<FastPaths> paths;  // These are then taken with no check.
};

// This is the back end as its tests see it.
class DeviceBackend : public Backend {
 public:
  virtual const Memory& memory() const = 0;
};

// It throws an InputError with the cause if the device can't be used.
std::unique_ptr<DeviceBackend> create_backend(const Options& options);

}  // namespace mutoscope::ggml
