#pragma once

#include <map>
#include <mutex>

#include "engine/bindings.h"
#include "video.h"

namespace mutoscope::server {

// A LoraCatalog says which of the server's LoRAs fit the served model. It reads only headers, and each version of a
// file once. It shares nothing with the jobs, so neither waits for the other.
class LoraCatalog {
 public:
  explicit LoraCatalog(const Config& config);

  // Any thread may call `entries`. The result is the list of GET /v1/loras.
  ordered_json entries();

 private:
  ordered_json examine(const std::string& path);

  const Config& config_;
  const ModelFolder& model_;
  std::mutex mutex_;
  std::unique_ptr<Recipe> recipe_;
  RankContext context_;
  Networks networks_;
  Bindings bindings_;
  std::map<std::string, ordered_json> known_;  // Each key is a file's path and version.
};

}  // namespace mutoscope::server
