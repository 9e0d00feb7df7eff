#include "backends/tuner.h"

#include <algorithm>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "formats/json.h"
#include "formats/staging.h"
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

size_t Tuner::choose(const Call& call) {
  if (!call.large_enough_to_time) return 0;
  if (!winners_) winners_ = read_cache();
  const std::string key = concat(call.kernel, " | ", call.shape_class, " | ", name_of(call.dtype), " | ", device_);
  std::string& winner = (*winners_)[key];
  if (const auto known = std::ranges::find(call.candidates, winner); known != call.candidates.end()) {
    return known - call.candidates.begin();
  }
  const size_t best = fastest(call);
  winner = call.candidates[best];
  add_to_cache(key, winner);
  return best;
}

std::string Tuner::path() const { return concat(folder_, "/launch-v", kCacheVersion, ".json"); }

Tuner::Winners Tuner::read_cache() const {
  if (folder_.empty()) return {};
  try {
    Winners winners;
    for (const auto& [key, winner] : Json::parse(File::open(path())).members()) winners[key] = winner.string();
    return winners;
  } catch (const InputError&) {
    return {};
  }
}

void Tuner::add_to_cache(const std::string& key, const std::string& winner) const {
  if (folder_.empty()) return;
  Winners winners = read_cache();  // another process may have added to it
  winners[key] = winner;
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  try {
    OutputFile file(path());
    file.write(nlohmann::json(winners).dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
    file.publish();
  } catch (const RunError&) {
    return;  // the next process tunes again
  }
}

}  // namespace mutoscope
