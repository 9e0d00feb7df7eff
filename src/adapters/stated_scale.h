#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "adapters/adapter_file.h"
#include "adapters/peft_config.h"

namespace mutoscope {

// The scale that a LoRA states outside its tensors. The first of these that gives a layer an alpha counts:
//   1. adapter_config.json, beside the weights
//   2. a PEFT config in the header
//   3. a lone alpha in the header
class StatedScale {
 public:
  // Records in `adapter` whether it is a PEFT folder, and that folder's config among its files.
  StatedScale(AdapterFile& adapter, std::stop_token stop);

  // It is 1 if nothing is stated.
  double of(const KeyStyle& layer, int64_t rank) const;
  bool fan_in_fan_out(const KeyStyle& layer) const;

 private:
  // A config for each network, by the start of its keys: "transformer.", or nothing for all networks.
  using Sections = std::map<std::string, PeftConfig>;

  void add_configs(std::string_view json, const std::string& source);
  std::vector<const PeftConfig*> configs_of(const KeyStyle& layer) const;
  std::optional<double> header_alpha() const;

  const AdapterFile& adapter_;
  std::stop_token stop_;
  std::vector<Sections> sources_;
  std::string header_fault_;  // of a config there, which matters only to a layer that has no other alpha
};

// Whether StatedScale reads this entry of a header. It is false once the scale is in the factors.
bool states_a_scale(std::string_view metadata_key);

}  // namespace mutoscope
