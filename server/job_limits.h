#pragma once

#include <stop_token>
#include <string>
#include <string_view>

#include "serve.h"
#include "settings/table.h"

// These checks bound what one job may cost the server. A job that passes a limit gets a Refusal.
namespace mutoscope::server {

constexpr int64_t kMostLorasInAJob = 16;

// The result is bounded, so that any number of seconds can be checked against the limit on frames.
int64_t frames_in_seconds(double seconds, double fps);

// `flag` raises the limit, if any does.
void check_limit(const std::string& field, std::string_view what, double amount, int64_t most,
                 std::string_view flag = "");
// Only the settings that are set are checked.
void check_limits(const Request& request, const Limits& limits);
// The nearest size that the model makes, in whole chunks, can be far more than was asked for. A clip can set the size
// and the length, and the video has the frames of a clip that it extends.
void check_planned_limits(const Report& report, const Limits& limits);

// In these two, `reading` follows the setting whose file is being read.

// An upload is refused if it is too large to read, or if the video would pass the size limit with the upload's shape.
void check_uploads(const Request& request, const Config& config, const std::stop_token& stop, const Setting*& reading);
// A plan only counts a clip's frames. They are decoded here as far as the job goes, so that a damaged or a slow clip is
// refused at once, and can't hold up the queue.
void decode_clips(const Report& report, const Config& config, const std::stop_token& stop, const Setting*& reading);

}  // namespace mutoscope::server
