#include "pipelines/pictures.h"

namespace mutoscope {
namespace {

double aspect_of(int64_t width, int64_t height) { return static_cast<double>(width) / static_cast<double>(height); }

}  // namespace

void follow_picture(Request& request, const Tensor& picture, const Request& defaults, const SizeRule& rule) {
  const double aspect = aspect_of(picture.size(1), picture.size(0));
  double across = std::sqrt(static_cast<double>(defaults.width.value_or(1) * defaults.height.value_or(1)) * aspect);
  if (request.width) across = static_cast<double>(*request.width);
  if (request.height) across = static_cast<double>(*request.height) * aspect;
  const auto on_grid = [&rule](double size, int64_t unit) {
    return std::llround(std::clamp(size / static_cast<double>(unit), 1.0, static_cast<double>(rule.most_units))) * unit;
  };
  if (!request.width) request.width = on_grid(across, rule.width_unit);
  if (!request.height) request.height = on_grid(across / aspect, rule.height_unit);
}

int64_t bytes_to_read_pictures(const Request& request) {
  constexpr int64_t kBytesPerPixel = 32;  // two copies in f32, and two in 8 bits
  int64_t bytes = 0;
  for (const std::string& path : {request.init_image, request.end_image}) {
    if (path.empty()) continue;
    const auto [width, height] = picture_size(path, {});
    bytes += width * height * kBytesPerPixel;
  }
  return bytes;
}

bool differs_in_shape(const Tensor& picture, int64_t width, int64_t height) {
  // Rounding to a model's grid changes less than this at its usual sizes.
  constexpr double kNoticeable = 1.08;
  const double stretch = aspect_of(width, height) / aspect_of(picture.size(1), picture.size(0));
  return std::max(stretch, 1 / stretch) > kNoticeable;
}

void note_if_stretched(const Tensor& picture, int64_t width, int64_t height, const std::string& path,
                       const NoteSink& note) {
  if (!differs_in_shape(picture, width, height)) return;
  note(concat(path, " is ", picture.size(1), "x", picture.size(0), ", and is stretched to the video's ", width, "x",
              height, ". Crop it, or leave out -W or -H"));
}

Tensor fitted(const Tensor& picture, int64_t width, int64_t height, const std::string& path, const NoteSink& note,
              Filter filter) {
  note_if_stretched(picture, width, height, path, note);
  return resized(picture, width, height, filter);
}

}  // namespace mutoscope
