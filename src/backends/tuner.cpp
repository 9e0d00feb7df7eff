#include "backends/tuner.h"

#include <algorithm>
#include <limits>

#include "core/text.h"
#include "mutoscope/error.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

// Raise it when a kernel changes enough to outdate its winners.
constexpr int kCacheVersion = 1;
constexpr int kRounds = 3;
// A trial is short and so noisy: the default stays unless it is clearly beaten.
constexpr double kDefaultsAdvantage = 0.98;

size_t fastest(const Tuner::Call& call) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  const Tuner::Trial trial = call.prepare();
  std::vector<double> seconds(call.candidates.size(), kNever);
  // Taking turns spreads the machine's slow moments over all candidates.
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < seconds.size(); ++i) {
      if (round > 0 && seconds[i] == kNever) continue;
      const Stopwatch stopwatch;
      if (trial(i)) seconds[i] = std::min(seconds[i], stopwatch.seconds());
    }
  }
  seconds[0] *= kDefaultsAdvantage;
  const auto best = std::ranges::min_element(seconds);
  if (*best == kNever) throw RunError(concat("this device can't run any launch shape of ", call.kernel));
  return best - seconds.begin();
}

}  // namespace

Tuner::Tuner(std::string folder, std::string device)
    : winners_(std::move(folder), concat("launch-v", kCacheVersion, ".json")), device_(std::move(device)) {}

size_t Tuner::choose(const Call& call) {
  if (!call.large_enough_to_time) return 0;
  const std::string key = concat(call.kernel, " | ", call.shape_class, " | ", name_of(call.dtype), " | ", device_);
  if (const auto known = std::ranges::find(call.candidates, winners_.get(key)); known != call.candidates.end()) {
    return known - call.candidates.begin();
  }
  const size_t best = fastest(call);
  winners_.set(key, call.candidates[best]);
  return best;
}

}  // namespace mutoscope
