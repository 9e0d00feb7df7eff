#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "core/regex.h"

namespace mutoscope {

constexpr const char* kPeftWeights = "adapter_model.safetensors";
constexpr const char* kOldPeftWeights = "adapter_model.bin";
constexpr const char* kPeftConfig = "adapter_config.json";

// What of PEFT's config decides a LoRA's meaning. The ranks are in the shapes.
class PeftConfig {
 public:
  // Reads the keys that start with `section`, such as "transformer.". Nothing if the config has none of them.
  static std::optional<PeftConfig> read(std::string_view json, const std::string& source, const std::string& section);

  // For a layer with no alpha tensor, which the patterns may know by any of `paths`. Nothing if no alpha is stated.
  std::optional<double> scale(const std::vector<std::string>& paths, int64_t rank, const std::stop_token& stop) const;
  bool fan_in_fan_out() const { return fan_in_fan_out_; }

 private:
  struct Pattern {
    Regex regex;
    std::string ending;  // that a path must have, where a dot is any character
    double alpha;
  };

  bool matches(const Pattern& pattern, const std::string& path, const std::stop_token& stop) const;

  std::string source_;
  std::optional<double> alpha_;
  std::vector<Pattern> alpha_patterns_;  // the first match wins
  mutable double matching_seconds_ = 0;
  bool rank_stabilized_ = false;
  bool fan_in_fan_out_ = false;
};

}  // namespace mutoscope
