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
  // The result has the LoRA's listed name and its path. A LoRA with a fingerprint is found whatever its name is now.
  // A LoRA that is not here throws an InputError.
  Lora listed(Lora lora) const;
  // This is `listed` for a LoRA that the operator has named, by a path or as a file on Hugging Face.
  Lora listed_like(Lora lora) const;
  // The result changes whenever the LoRA's files do.
  std::string version_of(const std::string& name) const;
  // The result is the name of the LoRA at this path, or empty if it is not listed.
  std::string name_at(const std::string& path) const;

  static constexpr std::string_view kUnknown = "is not among the server's LoRAs. GET /v1/loras lists them";

 private:
  std::string find_file(const std::string& file) const;
  std::string find_fingerprint(const Lora& lora) const;
  void add_folder(const std::string& folder);

  std::map<std::string, std::string> paths_;
};

// Clients and stored jobs know LoRAs only by their listed names, so the result has those in place of the paths.
std::vector<Lora> by_name(std::vector<Lora> loras);

// The result has the settings and the listed LoRAs that a job starts from, which are those of the served preset.
Request default_job(const Config& config, const AdapterList& list);

}  // namespace mutoscope::server
