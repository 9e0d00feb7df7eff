#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "model_files/tensors.h"

namespace mutoscope::parts {

// In diffusers' or transformers' terms.
using Config = nlohmann::json;

// A kind of network that a file may hold: how to know it, and how to put it into diffusers' terms.
struct NetworkFormat {
  std::string_view part;  // its subfolder in a diffusers model
  std::string_view flag;
  // One tensor's name in each spelling. What comes before it in a file is the prefix of the whole network.
  std::vector<std::string> signature_tensors;
  // How its names start, if it shares that prefix with another network.
  std::vector<std::string> starts;
  // This gives what messages call it, such as "a umT5 text encoder".
  std::string (*title)(const Checkpoint&);
  // "30 layers, 1536 wide"
  std::string (*sizes)(const Checkpoint&) = nullptr;
  // This gives a further line for `info`.
  std::string (*remark)(const Checkpoint&) = nullptr;
  void (*rename)(Checkpoint&) = nullptr;
  // The published model's values for what shapes can't tell.
  Config (*published)(const Checkpoint&) = nullptr;
  // From a config in any form.
  Config (*translate)(const Config&) = nullptr;
  // What the shapes tell, given what is stated.
  Config (*measure)(const Checkpoint&, const Config& stated) = nullptr;
};

// Several families may share these two.
const NetworkFormat& t5();
const NetworkFormat& gemma();

// Gives the encoder's own config, if it is one of a larger model's.
Config inner_config(const Config& given, const char* key);

// "24 layers, 4096 wide", from the path of the layers and the name of a norm's gain.
std::string depth_and_width(const Checkpoint& weights, const std::string& layers, const std::string& norm);

// Zero unless the config has a positive whole number there.
int64_t stated_size(const Config& config, const std::string& key);
// Copies those of the values that are there, each to the second key of its pair.
void copy_as(const Config& from, const std::vector<Rule>& keys, Config& to);
// Flux's T5 is as wide as umT5, and either would run in the other's place. This refuses a published one of the wrong
// kind. `wanted` names the right one.
void check_kind_of_t5(const Checkpoint& weights, bool needs_umt5, std::string_view wanted);

// For a model that is not of a published size.
[[noreturn]] void refuse_untold(const Checkpoint& checkpoint, std::string_view what, std::string_view example);

}  // namespace mutoscope::parts
