#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "serve.h"
#include "settings/job_form.h"
#include "settings/loras.h"
#include "settings/table.h"

namespace mutoscope::server {

using nlohmann::ordered_json;

constexpr const char* kQueued = "queued";
constexpr const char* kInProgress = "in_progress";
constexpr const char* kCompleted = "completed";
constexpr const char* kFailed = "failed";

// These files are in a job's folder, beside its uploads.
constexpr const char* kVideoFile = "video.mp4";
constexpr const char* kThumbnailFile = "thumbnail.png";

// A keyframe's file is an upload, so its frame and its strength are posted and stored in these two lists.
constexpr const char* kKeyframeFrames = "keyframe_frames";
constexpr const char* kKeyframeStrengths = "keyframe_strengths";

// A ServedModel identifies the model that a job is for.
struct ServedModel {
  std::string names;  // This JSON text has the names of the model and its parts.
  // The fingerprint is empty for a job from version 1 of the store, which is matched by `names` alone.
  std::string fingerprint;
};

// A Video holds a job and its outcome.
struct Video {
  std::string id;
  std::string status = kQueued;
  ServedModel model;
  int64_t created_at = 0;
  std::optional<int64_t> completed_at;
  int64_t starts = 0;  // This counts the runs since the job's saved state last got further.
  // The job samples for `steps` steps, which are 0 until it has begun to. Its state had `saved_steps` at the last
  // start.
  int64_t steps = 0;
  int64_t saved_steps = 0;
  ordered_json settings;
  ordered_json loras;
  // The video has this many frames. Rounding up to whole chunks may make that more than the settings ask for.
  int64_t frames = 0;
  // Each upload is a file's name. That is its setting's name and, in a list of files, a number, as in "ref_images.2".
  std::vector<std::string> uploads;
  std::vector<std::string> notes;
  std::string error_code;
  std::string error_message;
  // `summary` and `size` are empty for a job that an earlier version stored.
  std::string summary;
  std::string size;  // This is the video's size, which a VAE may make larger than the settings say.
  // A take of a batch has the batch's id, and an object with its own number and label and the batch's count.
  std::string batch;
  ordered_json take;
  int progress = 0;  // Progress is in per cent, and is not stored.
  // These two are not stored. The job that runs next has position 1.
  std::optional<double> seconds_left;
  std::optional<int64_t> position;
};

// Clients know the model by this name.
std::string model_id(const ServedModel& model);
// The stages' shares are rough. Any other stage returns 0, which leaves the job's progress where it is.
int percent_of(const Progress& progress);
// The result is OpenAI's video object, with our additions.
ordered_json object_of(const Video& video, std::optional<int64_t> lifetime);
// The result has the settings that a client may post, which are those that name no file.
ordered_json postable_settings(const Request& request);
// The result's uploads and output are in `folder`.
Request request_of(const ordered_json& settings, const std::vector<std::string>& uploads, const std::string& folder);
// The request's keyframes get their frames and strengths from those lists in `values`. A mistake throws a Refusal.
void place_keyframes(Request& request, const ordered_json& values);
// The request gets the settings that the server was started with.
void take_operators_settings(Request& request, const Config& config);

// The result is null unless a client may post a value for the setting of this name.
const Setting* postable_setting(std::string_view name);
// The result is null for an upload whose setting this version doesn't know.
const Setting* setting_of_upload(std::string_view upload);
// The result names the field in which a client uploads this setting's file.
std::string upload_field_of(const Setting& setting);

// The field is removed from `values`. The result is null if it was absent.
ordered_json take_field(ordered_json& values, const char* field);

// Bytes that are not valid UTF-8 are replaced.
std::string text_of(const ordered_json& value);

}  // namespace mutoscope::server
