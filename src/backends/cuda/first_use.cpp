#include "backends/cuda/first_use.h"

#include <cublasLt.h>
#include <cudnn_graph.h>

#include <algorithm>

#include "backends/conformance.h"
#include "backends/cuda/probes.h"
#include "backends/device_cache.h"
#include "backends/reference/reference.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "platform/module.h"

namespace mutoscope::cuda {
namespace {

constexpr std::string_view kRight = "right";
constexpr std::string_view kWrong = "wrong";

// A verdict holds for as long as none of this changes.
std::string circumstances_of(const Device& device) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  return concat(device.description(), " | driver ", driver, " ", build_of_library("libcuda.so.1"), " | cuBLASLt ",
                cublasLtGetVersion(), " | cuDNN ", cudnnGetVersion(), " | build ",
                build_of_library("libmutoscope-cuda.so"));
}

class Examination {
 public:
  // The real size fills the GPU at the width of the largest models, since libraries choose their kernels by the size.
  Examination(Examinee examinee, const Device& device)
      : examinee_(std::move(examinee)),
        capability_(device.capability()),
        real_size_{8 * device.properties().multiProcessorCount + 131,
                   std::min(128 * device.properties().multiProcessorCount, 5120)} {}

  // With no fast path, small probes are compared with the reference back end. The result is the first fault.
  std::string fault_in_plain_paths() {
    constexpr ProbeSize kSmall{70, 128};
    Ops reference(create_reference_backend(), DType::bf16);
    examinee_.paths.allowed.reset();
    for (const PathProbes& path : probes_for(capability_)) {
      for (const Probe& probe : path.probes) {
        const std::string fault =
            difference(probe.run(examinee_.ops, kSmall), probe.run(reference, kSmall), probe.tolerance);
        if (!fault.empty()) return fault;
      }
    }
    return "";
  }

  // Each probe runs with the trusted paths, and then with this one too. A refusal shows nothing, so it throws.
  bool is_right(const PathProbes& path, const PathSet& trusted) {
    return std::ranges::all_of(path.probes, [&](const Probe& probe) {
      examinee_.paths.allowed = trusted;
      const Tensor plain = probe.run(examinee_.ops, real_size_);
      const int64_t refusals = examinee_.paths.refusals();
      examinee_.paths.allowed.set(static_cast<size_t>(path.path));
      const Tensor fast = probe.run(examinee_.ops, real_size_);
      if (examinee_.paths.refusals() != refusals) throw RunError("the library refused it");
      return difference(fast, plain, probe.tolerance).empty();
    });
  }

 private:
  Examinee examinee_;
  int capability_;
  ProbeSize real_size_;
};

}  // namespace

Verdicts check_paths(const Device& device, const std::string& cache_folder,
                     const std::function<Examinee()>& make_examinee) {
  DeviceCache verdicts(cache_folder, "gpu-checks.json");
  const std::string circumstances = circumstances_of(device);
  const auto key_of = [&](std::string_view name) { return concat(circumstances, " | ", name); };
  std::optional<Examination> examination;
  const auto examine = [&]() -> Examination& {
    return examination ? *examination : examination.emplace(make_examinee(), device);
  };

  if (verdicts.get(key_of("plain kernels")) != kRight) {
    if (const std::string fault = examine().fault_in_plain_paths(); !fault.empty())
      throw InputError(
          concat("our plain kernels give wrong results on the ", device.properties().name, " (", fault, ")"));
    verdicts.set(key_of("plain kernels"), std::string(kRight));
  }
  Verdicts result;
  for (const PathProbes& path : probes_for(device.capability())) {
    const std::string key = key_of(path.name);
    std::string fault = concat(path.name, " failed its check on this GPU");
    if (verdicts.get(key) != kRight && verdicts.get(key) != kWrong) {
      try {
        verdicts.set(key, std::string(examine().is_right(path, result.right) ? kRight : kWrong));
      } catch (const OutOfMemory&) {
        throw;
      } catch (const RunError& error) {
        if (cudaStreamSynchronize(device.compute().get()) != cudaSuccess) {
          verdicts.set(key, std::string(kWrong));
          throw CrashedInCheck(concat(fault, ", and crashed. Run the command again, and it will do without that path"));
        }
        // The cause may pass, as when a library is missing, so the next run checks again.
        fault += concat(" (", error.what(), ")");
      }
    }
    if (verdicts.get(key) == kRight) {
      result.right.set(static_cast<size_t>(path.path));
    } else {
      result.faults.push_back(fault);
    }
  }
  return result;
}

}  // namespace mutoscope::cuda
