#pragma once

#include <list>
#include <map>

#include "serve.h"
#include "settings/lora_arguments.h"

namespace mutoscope::server {

// The adapters in --lora-model-dir at one moment. A client's name is only ever looked up among them, and never made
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

  static constexpr std::string_view kUnknown = "is not among the server's adapters. GET /v1/loras lists them";

 private:
  std::map<std::string, std::string> paths_;
};

// Binds adapters by name, and keeps the latest ones registered for later jobs.
class AdapterCache {
 public:
  // Those that are not in use may have files of `spare_bytes` in all.
  AdapterCache(Pipeline& pipeline, const Config& config, int64_t spare_bytes)
      : pipeline_(pipeline), config_(config), spare_bytes_(spare_bytes) {}

  void bind(std::vector<LoraArgument> loras, const Observer& observer);

 private:
  struct Entry {
    std::string version;  // the path, and all that changes when the file does
    int64_t bytes;
    Adapter adapter;
    std::vector<std::string> notes;
  };

  const Entry& registered(const std::string& name, const std::string& path, const std::stop_token& stop);
  void trim();

  Pipeline& pipeline_;
  const Config& config_;
  int64_t spare_bytes_;
  std::list<Entry> entries_;  // the latest first
};

}  // namespace mutoscope::server
