#include "adapters/peft_config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "formats/json.h"
#include "mutoscope/error.h"

namespace mutoscope {

PeftConfig::PeftConfig(std::string_view json, const std::string& source) {
  const Json config = Json::parse(json, source);
  if (!config.is_object()) config.refuse("must be an object");
  // diffusers puts the network's name before each key.
  const auto key = [&config](const std::string& name) {
    for (const char* network : {"transformer.", "unet."}) {
      if (config[network + name]) return network + name;
    }
    return name;
  };
  // PEFT's LoHa and LoKr call it alpha.
  if (const Json alpha = config[config[key("lora_alpha")] ? key("lora_alpha") : key("alpha")]) alpha_ = alpha.number();
  rank_stabilized_ = config[key("use_rslora")].boolean_or(false);
  fan_in_fan_out_ = config[key("fan_in_fan_out")].boolean_or(false);

  const Json patterns = config[key("alpha_pattern")];
  if (!patterns) return;
  if (!patterns.is_object()) patterns.refuse("must be an object");
  // Json sorts keys, and here the file's order matters.
  const auto ordered = nlohmann::ordered_json::parse(json).at(key("alpha_pattern"));
  for (const auto& pattern : ordered.items()) {
    const double alpha = patterns[pattern.key()].number();
    try {
      alpha_patterns_.emplace_back(Regex(concat("\\A(?:.*\\.)?(?:", pattern.key(), ")\\z")), alpha);
    } catch (const InputError& error) {
      patterns.refuse(concat("is broken: ", error.what()));
    }
  }
}

double PeftConfig::scale(const std::string& path, int64_t rank) const {
  const auto match =
      std::ranges::find_if(alpha_patterns_, [&](const auto& pattern) { return pattern.first.is_in(path); });
  const std::optional<double> alpha = match == alpha_patterns_.end() ? alpha_ : match->second;
  if (!alpha) return 1;
  return *alpha / (rank_stabilized_ ? std::sqrt(rank) : static_cast<double>(rank));
}

}  // namespace mutoscope
