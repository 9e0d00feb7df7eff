#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "serve.h"
#include "settings/loras.h"
#include "settings/table.h"

namespace mutoscope::server {

using nlohmann::ordered_json;

constexpr const char* kQueued = "queued";
constexpr const char* kInProgress = "in_progress";
constexpr const char* kCompleted = "completed";
constexpr const char* kFailed = "failed";

// In a job's folder, beside its uploads.
constexpr const char* kVideoFile = "video.mp4";
constexpr const char* kThumbnailFile = "thumbnail.png";

// Which model a job is for.
struct ServedModel {
  std::string names;        // JSON text, with those of the model and its parts
  std::string fingerprint;  // empty for a job of the store's version 1, which goes by the names alone
};

// A job, and what became of it.
struct Video {
  std::string id;
  std::string status = kQueued;
  ServedModel model;
  int64_t created_at = 0;
  std::optional<int64_t> completed_at;
  int64_t starts = 0;
  ordered_json settings;
  ordered_json loras;
  int64_t frames = 0;                // in the video, which whole chunks may make more than the settings ask for
  std::vector<std::string> uploads;  // each is the name of a setting, and of its file
  std::vector<std::string> notes;
  std::string error_code;
  std::string error_message;
  // These two are empty for a job that an earlier version stored.
  std::string summary;
  std::string size;  // of the video, which a VAE may make larger than the settings say
  int progress = 0;  // in per cent, and not stored
};

// The name that clients know it by.
std::string model_id(const ServedModel& model);
// OpenAI's video object, with our additions.
ordered_json object_of(const Video& video, std::optional<int64_t> lifetime);
// A job's fields that name no file, which is what a client may post.
ordered_json postable_settings(const Request& request);
// With the uploads and the output in `folder`.
Request request_of(const ordered_json& settings, const std::vector<std::string>& uploads, const std::string& folder);
// Adds what the server was started with.
void take_operators_settings(Request& request, const Config& config);

// Gives null unless a client may post a value for the setting of this name.
const Setting* postable_setting(std::string_view name);
// A client uploads the file of this setting in the field of this name.
std::string upload_field_of(const Setting& setting);

// In the server a LoRA's `path` is its name in the folder.
std::vector<Lora> read_loras(const ordered_json& list);
ordered_json written_loras(const std::vector<Lora>& loras);

// What is not UTF-8 in it is replaced.
std::string text_of(const ordered_json& value);

}  // namespace mutoscope::server
