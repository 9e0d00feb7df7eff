#include "job_limits.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <utility>

#include "core/text.h"
#include "engine/media.h"
#include "formats/audio.h"
#include "output/saved_latents.h"
#include "planners.h"
#include "refusal.h"
#include "settings/checks.h"

namespace mutoscope::server {
namespace {

constexpr int64_t kMostPromptBytes = 32'000;
constexpr int64_t kMostRewrittenTokens = 4096;
constexpr int64_t kMostPromptChanges = 64;

}  // namespace

int64_t frames_in_seconds(double seconds, double fps) { return std::llround(std::clamp(seconds * fps, 1.0, 1e15)); }

void check_limit(const std::string& field, std::string_view what, double amount, int64_t most, std::string_view flag) {
  if (amount <= static_cast<double>(most)) return;
  throw Refusal(
      400, "limit_exceeded",
      concat("the job would have ", std::setprecision(15), amount, " ", what, ", but this server takes at most ", most,
             ". Ask for fewer", flag.empty() ? "" : ", or start it with a higher ", flag),
      field);
}

void check_limits(const Request& request, const Limits& limits) {
  const auto given = [](const std::optional<int64_t>& count) { return static_cast<double>(count.value_or(1)); };
  const auto length = [](const auto& sequence) { return static_cast<double>(sequence.size()); };
  check_limit("size", "pixels in a frame", given(request.width) * given(request.height), limits.pixels, "--max-pixels");
  check_limit("frames", "frames", given(request.frames), limits.frames, "--max-frames");
  const double steps = given(request.steps) + static_cast<double>(request.high_noise_steps.value_or(0));
  check_limit("steps", "steps", steps, limits.steps, "--max-steps");
  check_limit("sigmas", "steps", length(request.sigmas) - 1, limits.steps, "--max-steps");
  check_limit("stage_two_sigmas", "steps", length(request.stage_two_sigmas) - 1, limits.steps, "--max-steps");
  check_limit("prompt", "bytes in its prompt", length(request.prompt), kMostPromptBytes);
  check_limit("negative_prompt", "bytes in its negative prompt", length(request.negative_prompt.value_or("")),
              kMostPromptBytes);
  check_limit("max_tokens", "tokens to write", given(request.max_tokens), kMostRewrittenTokens);
  check_limit("prompt_changes", "changes of prompt", length(request.prompt_changes), kMostPromptChanges);
}

void check_planned_limits(const Report& report, const Limits& limits) {
  const Request& settings = report.settings;
  const auto frames = static_cast<double>(report.frames);
  check_limits(settings, limits);
  check_limit("frames", settings.extend.empty() ? "frames" : "frames with those of extend", frames, limits.frames,
              "--max-frames");
  check_limit("size", "pixels in a frame", static_cast<double>(report.width * report.height), limits.pixels,
              "--max-pixels");
  // A sound track waits on the disk, however slow the frames are.
  if (!settings.audio.empty() || !settings.init_video.empty() || !settings.extend.empty())
    check_limit("fps", "seconds", std::floor(frames / settings.fps.value_or(1)), limits.frames, "--max-frames");
  // Windows that add next to nothing would multiply the work that the limit on frames stands for.
  if (settings.window_frames && settings.window_overlap) {
    check_limit("window_overlap", "frames of overlap", static_cast<double>(*settings.window_overlap),
                *settings.window_frames * 3 / 4);
  }
}

void check_uploads(const Request& request, const Config& config, const std::stop_token& stop, const Setting*& reading) {
  MediaReader media(Planners::image_bytes(config), true, stop);
  bool follows_image = request.width.has_value() != request.height.has_value();
  for (const Setting& setting : all_settings()) {
    // The plan reads `extend`, which may be latents.
    if (setting.type != SettingType::media_file || !is_set(setting, request) || setting.name == "extend") continue;
    reading = &setting;
    Tensor image;
    for (const std::string& path : setting.paths(request)) image = media.image(path);
    media.check_room();
    if (setting.is_a_list_of_files() || setting.name == "mask" || !std::exchange(follows_image, false)) continue;
    const auto [width, height] = std::pair(static_cast<double>(image.size(1)), static_cast<double>(image.size(0)));
    const double scale = request.width ? static_cast<double>(*request.width) / width
                                       : static_cast<double>(request.height.value_or(0)) / height;
    check_limit("size", "pixels in a frame", std::round(width * height * scale * scale), config.limits.pixels,
                "--max-pixels");
  }
}

void decode_clips(const Report& report, const Config& config, const std::stop_token& stop, const Setting*& reading) {
  for (const Setting& setting : all_settings()) {
    const bool is_image = setting.name.ends_with("_image") || setting.name == "ref_images";
    const bool is_sound = setting.name == "audio" || setting.name.ends_with("_audios");
    if ((setting.type != SettingType::media_file && !is_sound) || is_image) continue;
    for (const std::string& path : setting.paths(report.settings)) {
      if (setting.name == "extend" && is_safetensors(File::open(path))) continue;
      reading = &setting;
      if (is_sound || setting.name == "init_video" || setting.name == "extend")
        check_track(path, static_cast<double>(report.frames) / report.settings.fps.value_or(1), stop);
      if (is_sound) continue;
      const auto clip = MediaReader(Planners::image_bytes(config), false, stop).open_clip(path, report.settings.fps);
      const bool takes_the_end = setting.name == "extend" || setting.name == "prefix_video";
      clip->frame((takes_the_end ? clip->frames() : std::min(clip->frames(), report.frames)) - 1);
    }
  }
}

}  // namespace mutoscope::server
