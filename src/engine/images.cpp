#include "engine/images.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace mutoscope {
namespace {

double aspect_of(int64_t width, int64_t height) { return static_cast<double>(width) / static_cast<double>(height); }

}  // namespace

void follow_image(Request& request, const Tensor& image, const Request& defaults, const SizeRule& rule) {
  const double aspect = aspect_of(image.size(1), image.size(0));
  double across = std::sqrt(static_cast<double>(defaults.width.value_or(1) * defaults.height.value_or(1)) * aspect);
  if (request.width) across = static_cast<double>(*request.width);
  if (request.height) across = static_cast<double>(*request.height) * aspect;
  const auto on_grid = [&rule](double size, int64_t unit) {
    return std::llround(std::clamp(size / static_cast<double>(unit), 1.0, static_cast<double>(rule.most_units))) * unit;
  };
  if (!request.width) request.width = on_grid(across, rule.width_unit);
  if (!request.height) request.height = on_grid(across / aspect, rule.height_unit);
}

Fit fit_of(const Request& request) {
  if (request.fit == "pad") return Fit::pad;
  return request.fit == "stretch" ? Fit::stretch : Fit::crop;
}

void resolve_fit(Request& request) {
  const auto is_given_media = [&](const Setting& setting) {
    return setting.type == SettingType::media_file && is_set(setting, request);
  };
  request.fit =
      std::ranges::any_of(all_settings(), is_given_media) ? std::optional(request.fit.value_or("crop")) : std::nullopt;
}

void note_fit(const Tensor& image, const Request& request, Fit fit, const std::string& path, const NoteSink& note) {
  // Rounding to a model's grid changes less than this at its usual sizes.
  constexpr double kNoticeable = 1.08;
  const auto [width, height] = std::pair(request.width.value_or(1), request.height.value_or(1));
  const double stretch = aspect_of(width, height) / aspect_of(image.size(1), image.size(0));
  if (std::max(stretch, 1 / stretch) <= kNoticeable) return;
  constexpr std::array kEffects{"so only its middle fits", "and is padded with black to", "and is stretched to"};
  note(message(path, " is ", image.size(1), "x", image.size(0), ", ", kEffects[static_cast<size_t>(fit)],
               " the video's ", width, "x", height,
               fit == Fit::crop ? message(". {fit} pad keeps all of it") : Message()));
}

void note_frames_taken(const Request& request, const MediaReader& media, const NoteSink& note) {
  for (const char* name : {"init_image", "end_image", "ref_images"}) {
    for (const std::string& path : setting_named(name).paths(request)) {
      if (!media.is_clip(path)) continue;
      const std::string first = first_frame_of(path);
      note(message(path, " is a clip, and ", mention(name), " takes its first frame", first == path ? "" : ", " + first,
                   path == request.init_image ? message(". {extend} goes on from its end") : Message()));
    }
  }
}

Tensor fitted(const Tensor& image, const Request& request, const std::string& path, const NoteSink& note,
              Filter filter) {
  const Fit fit = fit_of(request);
  note_fit(image, request, fit, path, note);
  return resized(image, request.width.value_or(1), request.height.value_or(1), filter, fit);
}

}  // namespace mutoscope
