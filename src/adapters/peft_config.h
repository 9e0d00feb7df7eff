#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/regex.h"

namespace mutoscope {

constexpr const char* kPeftWeights = "adapter_model.safetensors";
constexpr const char* kOldPeftWeights = "adapter_model.bin";
constexpr const char* kPeftConfig = "adapter_config.json";
// Where diffusers keeps the config in a file's metadata.
constexpr const char* kPeftMetadataKey = "lora_adapter_metadata";

// What of PEFT's config decides an adapter's meaning. The ranks are in the shapes.
class PeftConfig {
 public:
  PeftConfig() = default;
  PeftConfig(std::string_view json, const std::string& source);

  // For a layer with no alpha tensor.
  double scale(const std::string& path, int64_t rank) const;
  bool fan_in_fan_out() const { return fan_in_fan_out_; }

 private:
  std::optional<double> alpha_;
  std::vector<std::pair<Regex, double>> alpha_patterns_;  // the first match wins
  bool rank_stabilized_ = false;
  bool fan_in_fan_out_ = false;
};

}  // namespace mutoscope
