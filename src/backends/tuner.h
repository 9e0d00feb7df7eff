#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backends/device_cache.h"
#include "core/dtype.h"

namespace mutoscope {

// Picks the fastest of a kernel's launch shapes by trying them, and remembers it in a per-user cache. Launch shapes
// all give the same bits, so a cache that is missing, damaged or read-only costs time only.
class Tuner {
 public:
  // Runs a candidate once on scratch data. Returns false if the device can't run it.
  using Trial = std::function<bool(size_t candidate)>;

  struct Call {
    std::string kernel;
    std::string shape_class;
    DType dtype;
    bool large_enough_to_time;
    std::vector<std::string> candidates;  // their names, the default first
    std::function<Trial()> prepare;       // makes the scratch data, only if there is to be a trial
  };

  // With an empty folder nothing is kept on disk.
  Tuner(std::string folder, std::string device);

  size_t choose(const Call& call);

 private:
  DeviceCache winners_;
  std::string device_;
};

}  // namespace mutoscope
