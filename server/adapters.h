#pragma once

#include <list>
#include <map>

#include "serve.h"
#include "settings/loras.h"

namespace mutoscope::server {

// An AdapterList lists the LoRAs in --lora-model-dir at one moment, and those of the served preset. A name from a
// client is only ever looked up in the list, and never made into a path.
class AdapterList {
 public:
  explicit AdapterList(const Config& config);

  std::vector<std::string> names() const;
  // `name` may still have its file extension. The result is the listed name, or empty if there is none.
  std::string find(std::string_view name) const;
  // `path_of` throws an InputError for a name that is not listed.
  const std::string& path_of(const std::string& name) const;
  // The result changes whenever the LoRA's files do.
  std::string version_of(const std::string& name) const;
  // The result is the name of the LoRA at this path, or empty if it is not listed.
  std::string name_at(const std::string& path) const;

  static constexpr std::string_view kUnknown = "is not among the server's LoRAs. GET /v1/loras lists them";

 private:
  void add_folder(const std::string& folder);

  std::map<std::string, std::string> paths_;
};

// A job names its LoRAs, and the result has their paths in place of those names.
std::vector<Lora> with_paths(std::vector<Lora> loras, const Config& config);

}  // namespace mutoscope::server
