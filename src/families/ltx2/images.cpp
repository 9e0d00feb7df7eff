#include "families/ltx2/images.h"

#include <algorithm>
#include <cmath>
#include "engine/images.h"
#include "formats/h264_round_trip.h"

namespace mutoscope::ltx2 {
namespace {

// The model has seen only frames of compressed videos, and tends to leave a pristine image standing still.
Tensor compressed(const Tensor& image, const std::string& path, int64_t crf, const std::stop_token& stop) {
  if (!image || crf == 0) return image;
  try {
    return through_h264(image, crf, stop);
  } catch (const RunError& error) {
    throw InputError(message(path, ": can't be compressed as the model expects: ", error.what(),
                             ". Name a full build of ffmpeg in MUTOSCOPE_FFMPEG, or give {image_crf} 0"));
  }
}

// A new pixel lies between the old pixels `before` and `after`, at the fraction `share` of the way to `after`.
struct Between {
  int64_t before;
  int64_t after;
  float share;
};

// The result locates the middle `kept` pixels of an axis that is scaled by `factor`.
std::vector<Between> middle_of(int64_t size, double factor, int64_t kept) {
  const auto scaled = static_cast<int64_t>(std::ceil(static_cast<double>(size) * factor));
  const int64_t first = (scaled - kept) / 2;
  const float step = static_cast<float>(size) / static_cast<float>(scaled);
  std::vector<Between> pixels(kept);
  for (int64_t i = 0; i < kept; ++i) {
    const float at = std::max(step * (static_cast<float>(first + i) + 0.5F) - 0.5F, 0.0F);
    const int64_t before = std::min(static_cast<int64_t>(at), size - 1);
    pixels[i] = {before, std::min(before + 1, size - 1), at - static_cast<float>(before)};
  }
  return pixels;
}

// The image is scaled by torch's bilinear interpolation until it covers the video, and is then centre-cropped.
Tensor covering(const Tensor& image, int64_t width, int64_t height) {
  if (image.is_placeholder()) return Tensor::placeholder({height, width, 3});
  const double factor = std::max(static_cast<double>(height) / static_cast<double>(image.size(0)),
                                 static_cast<double>(width) / static_cast<double>(image.size(1)));
  const std::vector<Between> columns = middle_of(image.size(1), factor, width);
  Tensor result = Tensor::empty({height, width, 3});
  auto next = result.floats().begin();
  for (const Between& row : middle_of(image.size(0), factor, height)) {
    const std::span<const float> above = image[row.before].floats();
    const std::span<const float> below = image[row.after].floats();
    for (const auto& [left, right, share] : columns) {
      for (int64_t colour = 0; colour < 3; ++colour) {
        *next++ = std::lerp(std::lerp(above[left * 3 + colour], above[right * 3 + colour], share),
                            std::lerp(below[left * 3 + colour], below[right * 3 + colour], share), row.share);
      }
    }
  }
  return result;
}

}  // namespace

Images Images::read(const Request& request, MediaReader& media) {
  const auto read = [&](const std::string& path) { return path.empty() ? Tensor() : media.image(path); };
  return {read(request.init_image), read(request.end_image)};
}

// This follows diffusers' image-to-video pipeline or, if there is an end image, its condition pipeline.
void give_to_stages(const Images& images, Settings& settings, const std::stop_token& stop, const NoteSink& note) {
  Request& request = settings.request;
  if (!images.first && !images.last) {
    if (request.image_crf) throw InputError(message("{image_crf} needs {init_image} or {end_image}"));
    return;
  }
  const int64_t crf = request.image_crf.value_or(trained_crf(settings.transformer.is_2_5()));
  request.image_crf = crf;
  const Tensor first = compressed(images.first, request.init_image, crf, stop);
  const Tensor last = compressed(images.last, request.end_image, crf, stop);
  // Diffusers' condition pipeline never stretches, and --fit stretch does what diffusers does.
  const Fit fit = last && fit_of(request) == Fit::stretch ? Fit::crop : fit_of(request);
  if (first) note_fit(images.first, request, fit, request.init_image, note);
  if (last) note_fit(images.last, request, fit, request.end_image, note);
  const auto sized_for = [&](const Stage& stage, const Tensor& image) {
    const int64_t stride = settings.transformer.strides[1];
    const auto [width, height] = std::pair(stage.grid[2] * stride, stage.grid[1] * stride);
    return last && fit == Fit::crop ? covering(image, width, height)
                                    : resized(image, width, height, Filter::bilinear, fit);
  };
  for (Stage& stage : settings.stages) {
    if (first) stage.first_image = sized_for(stage, first);
    // Without a last image, a second stage keeps the first frame as the upsampler leaves it.
    if (!last) break;
    stage.last_image = sized_for(stage, last);
  }
}

}  // namespace mutoscope::ltx2
