#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "model_files/tensors.h"

namespace mutoscope::parts {

// A Config uses the keys of diffusers or transformers.
using Config = nlohmann::json;

// A NetworkFormat says how to recognize one kind of network in a file, and how to convert it to diffusers' form.
struct NetworkFormat {
  std::string_view part;  // `part` is the network's subfolder in a diffusers model.
  std::string_view flag;
  // The list has one tensor's name in each spelling. The text before that name in a file is the whole network's prefix.
  std::vector<std::string> signature_tensors;
  // `starts` lists how the network's tensor names begin, if it shares that prefix with another network.
  std::vector<std::string> starts;
  // `is_in` is for a network whose signature tensors other networks have too. It gets the whole file.
  bool (*is_in)(const Checkpoint&) = nullptr;
  // `title` returns the network's name in messages, such as "a umT5 text encoder".
  std::string (*title)(const Checkpoint&);
  // `sizes` returns text such as "30 layers, 1536 wide".
  std::string (*sizes)(const Checkpoint&) = nullptr;
  // `remark` returns an extra line for `mutoscope info`.
  std::string (*remark)(const Checkpoint&) = nullptr;
  void (*rename)(Checkpoint&) = nullptr;
  // `published` returns the published model's values for whatever the shapes can't tell.
  Config (*published)(const Checkpoint&) = nullptr;
  // `translate` converts a config in any form to diffusers' keys.
  Config (*translate)(const Config&) = nullptr;
  // `measure` returns the values that follow from the tensors' shapes, given the `stated` config.
  Config (*measure)(const Checkpoint&, const Config& stated) = nullptr;
  // A file's metadata may hold this network's own config under this key.
  const char* config_key = nullptr;
};

// Several families may share these formats.
const NetworkFormat& t5();
const NetworkFormat& gemma();
const NetworkFormat& qwen3_vl();
const NetworkFormat& qwen3_vl_vision();

bool is_gemma4(const Checkpoint& weights);

// llama.cpp's names become transformers', except for the norms after attention, whose roles differ by model.
void rename_gguf_decoder(Checkpoint& weights);

// The result is the encoder's own config, which a larger model's config nests under `key`.
Config inner_config(const Config& given, const char* key);

// The result reads like "24 layers, 4096 wide". `layers` is the path of the layers, and `norm` names a norm's gain.
std::string depth_and_width(const Checkpoint& weights, const std::string& layers, const std::string& norm);

// The result is 0 unless the config has a positive integer under `key`.
int64_t stated_size(const Config& config, const std::string& key);
// For each pair in `keys`, the value under the first key, if there is one, is copied to the second key.
void copy_as(const Config& from, const std::vector<Rule>& keys, Config& to);
// Flux's T5 is as wide as umT5, and either would run in the other's place. This check refuses a published encoder of
// the wrong kind. `wanted` names the right kind.
void check_kind_of_t5(const Checkpoint& weights, bool needs_umt5, std::string_view wanted);

// This refusal is for a model that is not of a published size, and whose shapes don't tell `what`.
[[noreturn]] void refuse_untold(const Checkpoint& checkpoint, std::string_view what, std::string_view example);

}  // namespace mutoscope::parts
