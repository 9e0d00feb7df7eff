#pragma once

#include <list>
#include <map>

#include "serve.h"
#include "settings/loras.h"

namespace mutoscope::server {

// The LoRAs in --lora-model-dir at one moment. A client's name is only ever looked up among them, and never made
// into a path.
class AdapterList {
 public:
  // An empty `folder` has none.
  explicit AdapterList(const std::string& folder);

  std::vector<std::string> names() const;
  // The listed name for one that may still have its ending. Empty if there is none.
  std::string find(std::string_view name) const;
  // Throws an InputError for a name that is not listed.
  const std::string& path_of(const std::string& name) const;

  static constexpr std::string_view kUnknown = "is not among the server's LoRAs. GET /v1/loras lists them";

 private:
  std::map<std::string, std::string> paths_;
};

// Turns the names that a job has in place of paths into those paths.
std::vector<Lora> with_paths(std::vector<Lora> loras, const std::string& folder);

}  // namespace mutoscope::server
