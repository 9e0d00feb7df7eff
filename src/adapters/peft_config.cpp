#include "adapters/peft_config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "formats/json.h"
#include "mutoscope/error.h"

namespace mutoscope {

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
  if (alpha) result.alpha_ = alpha.number();
  result.rank_stabilized_ = config[section + "use_rslora"].boolean_or(false);
  result.fan_in_fan_out_ = transposed.boolean_or(false);
  if (!patterns) return result;
  if (!patterns.is_object()) patterns.refuse("must be an object");
  // Json sorts keys, and here the file's order matters.
  const auto ordered = nlohmann::ordered_json::parse(json).at(section + "alpha_pattern");
  for (const auto& pattern : ordered.items()) {
    const double own = patterns[pattern.key()].number();
    try {
      result.alpha_patterns_.emplace_back(Regex(concat("\\A(?:.*\\.)?(?:", pattern.key(), ")\\z")), own);
    } catch (const InputError& error) {
      patterns.refuse(concat("is broken: ", error.what()));
    }
  }
  return result;
}

std::optional<double> PeftConfig::scale(const std::vector<std::string>& paths, int64_t rank) const {
  const auto match = std::ranges::find_if(alpha_patterns_, [&](const auto& pattern) {
    return std::ranges::any_of(paths, [&](const std::string& path) { return pattern.first.is_in(path); });
  });
  const std::optional<double> alpha = match == alpha_patterns_.end() ? alpha_ : match->second;
  if (!alpha) return std::nullopt;
  return *alpha / (rank_stabilized_ ? std::sqrt(rank) : static_cast<double>(rank));
}

}  // namespace mutoscope
