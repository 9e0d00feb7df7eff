#pragma once

#include <list>
#include <map>

#include "serve.h"
#include "settings/loras.h"

namespace mutoscope::server {

// An AdapterList lists the LoRAs in --lora-model-dir at one moment. A name from a client is only ever looked up in the
// list, and never made into a path.
class AdapterList {
 public:
  // If `folder` is "", the list is empty.
  explicit AdapterList(const std::string& folder);

  std::vector<std::string> names() const;
  // `name` may still have its file extension. The result is the listed name, or empty if there is none.
  std::string find(std::string_view name) const;
  // `path_of` throws an InputError for a name that is not listed.
  const std::string& path_of(const std::string& name) const;

  static constexpr std::string_view kUnknown = "is not among the server's LoRAs. GET /v1/loras lists them";

 private:
  std::map<std::string, std::string> paths_;
};

// A job names its LoRAs, and the result has their paths in place of those names.
std::vector<Lora> with_paths(std::vector<Lora> loras, const std::string& folder);

}  // namespace mutoscope::server
