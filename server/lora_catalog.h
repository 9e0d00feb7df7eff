#pragma once

#include <map>
#include <mutex>
#include <thread>

#include "engine/bindings.h"
#include "video.h"

namespace mutoscope::server {

// A LoraCatalog says which of the server's LoRAs fit the served model. It reads only headers, and each version of a
// file once. It shares nothing with the jobs, so neither waits for the other.
class LoraCatalog {
 public:
  // The catalog starts to read at once, so that it is likely done before a client asks. `stop` is the server's.
  LoraCatalog(const Config& config, std::stop_token stop);

  // Any thread may call `entries`. The result is the list of GET /v1/loras.
  ordered_json entries() { return read_entries(stop_); }

 private:
  ordered_json examine(const std::string& path);
  ordered_json read_entries(const std::stop_token& stop);

  const Config& config_;
  const ModelFolder& model_;
  std::stop_token stop_;
  std::mutex mutex_;
  std::unique_ptr<Recipe> recipe_;
  RankContext context_;
  Networks networks_;
  Bindings bindings_;
  std::map<std::string, ordered_json> known_;  // Each key is a file's path and version.
  std::jthread first_reading_;
};

}  // namespace mutoscope::server
