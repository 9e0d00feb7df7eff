#include "adapters/peft_config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/stop.h"
#include "core/text.h"
#include "formats/json.h"
#include "mutoscope/error.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

// A real config has at most one pattern for each layer, which is its name.
constexpr size_t kMostPatterns = 10'000;
constexpr size_t kLongestPattern = 1000;
// These two keep one match, which can't be stopped, well under a second.
constexpr size_t kLongestName = 256;
constexpr const char* kMostSteps = "(*LIMIT_MATCH=100000)";
constexpr int kMostSeconds = 3;

// Of a pattern that is only a name, perhaps with its dots escaped or a ^ in front. It is empty for any other.
std::string ending_of(std::string_view pattern) {
  if (pattern.starts_with('^')) pattern.remove_prefix(1);
  std::string ending;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern.substr(i).starts_with("\\.")) continue;
    if (std::isalnum(static_cast<unsigned char>(pattern[i])) == 0 && pattern[i] != '_' && pattern[i] != '.') return "";
    ending += pattern[i];
  }
  return ending;
}

bool may_end_with(std::string_view path, std::string_view ending) {
  if (ending.size() > path.size()) return false;
  for (size_t i = 1; i <= ending.size(); ++i) {
    const char own = path[path.size() - i];
    const char wanted = ending[ending.size() - i];
    if (static_cast<unsigned char>(own) >= 0x80) return true;  // a dot may stand for several bytes
    if (wanted != '.' && wanted != own) return false;
  }
  return true;
}

}  // namespace

std::optional<PeftConfig> PeftConfig::read(std::string_view json, const std::string& source,
                                           const std::string& section) {
  const Json config = Json::parse(json, source);
  if (!config.is_object()) config.refuse("must be an object");
  // PEFT's LoHa and LoKr call it alpha.
  const Json alpha = config[section + "lora_alpha"] ? config[section + "lora_alpha"] : config[section + "alpha"];
  const Json patterns = config[section + "alpha_pattern"];
  const Json transposed = config[section + "fan_in_fan_out"];
  if (!alpha && !patterns && !transposed) return std::nullopt;

  PeftConfig result;
  result.source_ = source;
  if (alpha) result.alpha_ = alpha.number();
  result.rank_stabilized_ = config[section + "use_rslora"].boolean_or(false);
  result.fan_in_fan_out_ = transposed.boolean_or(false);
  if (!patterns) return result;
  if (!patterns.is_object()) patterns.refuse("must be an object");
  if (patterns.members().size() > kMostPatterns) patterns.refuse(concat("has more than ", kMostPatterns, " patterns"));
  // Json sorts keys, and here the file's order matters. Keeping an order is slow, so the rest is passed over.
  using Event = nlohmann::ordered_json::parse_event_t;
  const std::string key = section + "alpha_pattern";
  const auto is_wanted = [&key](int depth, Event event, const nlohmann::ordered_json& value) {
    return event != Event::key || (depth == 1 ? value == key : depth == 2);
  };
  const auto ordered = nlohmann::ordered_json::parse(json, is_wanted).at(key);
  for (const auto& pattern : ordered.items()) {
    if (pattern.key().size() > kLongestPattern)
      patterns.refuse(concat("has a pattern of more than ", kLongestPattern, " bytes"));
    const double own = patterns[pattern.key()].number();
    try {
      result.alpha_patterns_.push_back(
          {Regex(concat(kMostSteps, "\\A(?:.*\\.)?(?:", pattern.key(), ")\\z")), ending_of(pattern.key()), own});
    } catch (const InputError& error) {
      patterns.refuse(concat("is broken: ", error.what()));
    }
  }
  return result;
}

bool PeftConfig::matches(const Pattern& pattern, const std::string& path, const std::stop_token& stop) const {
  if (!may_end_with(path, pattern.ending)) return false;
  throw_if_stopped(stop);
  if (path.size() > kLongestName)
    throw InputError(
        concat(source_, ": its alpha_pattern can't be matched to a name of more than ", kLongestName, " bytes"));
  if (matching_seconds_ > kMostSeconds) {
    throw InputError(concat(source_, ": its alpha_pattern takes more than ", kMostSeconds,
                            " seconds to match. Write the layers' names in place of its regular expressions"));
  }
  const Stopwatch stopwatch;
  try {
    const bool found = pattern.regex.is_in(path);
    matching_seconds_ += stopwatch.seconds();
    return found;
  } catch (const InputError& error) {
    throw InputError(
        concat(source_, ": in its alpha_pattern, ", error.what(), ". Write the layers' names in its place"));
  }
}

std::optional<double> PeftConfig::scale(const std::vector<std::string>& paths, int64_t rank,
                                        const std::stop_token& stop) const {
  const auto match = std::ranges::find_if(alpha_patterns_, [&](const Pattern& pattern) {
    return std::ranges::any_of(paths, [&](const std::string& path) { return matches(pattern, path, stop); });
  });
  const std::optional<double> alpha = match == alpha_patterns_.end() ? alpha_ : match->alpha;
  if (!alpha) return std::nullopt;
  return *alpha / (rank_stabilized_ ? std::sqrt(rank) : static_cast<double>(rank));
}

}  // namespace mutoscope
