#pragma once

#include <functional>
#include <map>

#include "backends/device_cache.h"
#include "backends/ggml/limits.h"
#include "backends/ops.h"

// The first time that this build meets a GPU, a driver and ggml, it compares them with the reference back end.
namespace mutoscope::ggml {

// Each has a plainer path to take its place.
struct FastPaths {
  bool flash_attention = false;
  bool quantized_products = false;
  // This is ggml's own rounding to bf16. It turns the NaN of NVIDIA's arithmetic into zero.
  bool rounding = false;
  // The formats other than GGUF's are decoded through f16, whose smallest numbers a device need not keep.
  bool byte_decoding = false;
  // Flash attention sums this many values at once. Its sums are f16, and each kind of device orders them differently.
  int64_t flash_keys = 512;
};

class FirstUse {
 public:
  // It makes a back end that takes these paths unchecked.
  using Examinee = std::function<std::unique_ptr<Backend>(const FastPaths&)>;

  // Verdicts are kept in `cache_folder`, and faults are noted to `owner`. It throws an InputError if even the plain
  // paths are wrong.
  FirstUse(Backend& owner, const std::string& cache_folder, const Limits& limits, Examinee examinee);

  const FastPaths& right_paths() const { return right_; }
  // Each of GGUF's types has shaders of its own, so it is checked only when a file has it.
  bool multiplies_rightly(DType blocks);
  const std::vector<std::string>& faults() const { return faults_; }

 private:
  using Probes = std::function<std::string(Ops&)>;  // The result is the first fault, or empty.

  std::string fault_in(const std::string& name, const FastPaths& paths, const Probes& probes);
  bool passes(const std::string& name, const FastPaths& paths, const Probes& probes);

  Backend& owner_;
  DeviceCache verdicts_;
  Examinee examinee_;
  std::string circumstances_;
  FastPaths right_;
  std::map<DType, bool> right_blocks_;
  std::vector<std::string> faults_;
};

}  // namespace mutoscope::ggml
