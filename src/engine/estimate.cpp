#include "engine/estimate.h"

#include <algorithm>

#include "backends/timing/rates.h"
#include "platform/machine.h"

namespace mutoscope {

bool is_too_small_to_time(const Plan& plan) {
  constexpr int64_t kLeastWeightBytes = 50'000'000;
  return std::ranges::all_of(plan.networks,
                             [](const Plan::Network& network) { return network.weight_bytes < kLeastWeightBytes; });
}

Report::Seconds estimate_seconds(const Plan& plan, const JobWork& work, Backend& backend,
                                 std::span<const std::string> files) {
  Rates rates(backend, std::min(plan.available_bytes, backend.available_bytes()) / 4);
  if (!is_too_small_to_time(plan)) {
    Workload all;
    for (const Workload* stage : {&work.load, &work.text, &work.denoise, &work.fetch, &work.decode}) all.add(*stage);
    rates.measure_first_use(files);
    rates.measure(all, cache_folder());
  }
  return {.load = rates.seconds(work.load),
          .text = rates.seconds(work.text),
          .denoise = std::max(rates.seconds(work.denoise), rates.seconds(work.fetch)),
          .decode = rates.seconds(work.decode)};
}

}  // namespace mutoscope
