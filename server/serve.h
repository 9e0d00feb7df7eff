#pragma once

#include <optional>
#include <string>

#include "engine/rank_context.h"

// This header is the interface of `mutoscope serve`, which docs/server.md describes.
namespace mutoscope::server {

struct Limits {
  int64_t queue = 64;
  int64_t pixels = int64_t{1920} * 1088;
  int64_t frames = 1000;
  int64_t steps = 200;
  int64_t decode_seconds = 20;
  int64_t upload_mib = 256;
};

struct Config {
  Options options;
  Launch launch;
  // Every job has this request's no_record and networks. Its other settings and its LoRAs are a job's defaults.
  Request for_every_job;
  std::string lora_folder;  // If the folder is "", there are no LoRAs.
  std::string ip = "127.0.0.1";
  int64_t port = 1234;
  std::string data_folder;
  std::string api_key;
  std::optional<int64_t> lifetime;  // A finished job is kept for this many seconds.
  Limits limits;
  bool verbose = false;
};

// The server module exports an Entry as "mutoscope_serve", and all ranks call it. The observer follows the model's
// download, and its stop token ends the server with Cancelled.
using Entry = void(const Config& config, const Observer& observer);

}  // namespace mutoscope::server
