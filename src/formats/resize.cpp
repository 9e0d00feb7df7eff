#include "formats/resize.h"

#include <numbers>
#include <stdexcept>
#include <vector>

#include "formats/frames.h"

namespace mutoscope {
namespace {

// Weights are in fixed point and each axis is rounded to 8 bits, as in Pillow, which the models' own pipelines use.
constexpr int kFractionBits = 22;

using Levels = std::vector<uint8_t>;

double sinc(double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); }

double radius_of(Filter filter) {
  if (filter == Filter::lanczos) return 3;
  return filter == Filter::bicubic ? 2 : 1;
}

double weight_at(double distance, Filter filter) {
  if (distance >= radius_of(filter)) return 0;
  if (filter == Filter::lanczos) return sinc(distance) * sinc(distance / 3);
  if (filter == Filter::bilinear) return 1 - distance;
  // Keys' cubic with a = -0.5.
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return (((distance - 5) * distance + 8) * distance - 4) * -0.5;
}

// The run of old pixels that makes a new one.
struct Taps {
  int64_t first;
  std::vector<int32_t> weights;
};

Taps taps_of(int64_t pixel, int64_t from, int64_t to, Filter filter) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double stretch = std::max(scale, 1.0);  // a wider filter keeps a smaller image from aliasing
  const double centre = (static_cast<double>(pixel) + 0.5) * scale;
  const double radius = radius_of(filter) * stretch;
  Taps taps{std::max<int64_t>(std::llround(centre - radius), 0)};
  std::vector<double> weights;
  double sum = 0;
  for (int64_t old = taps.first; old < std::min<int64_t>(std::llround(centre + radius), from); ++old) {
    weights.push_back(weight_at(std::abs(static_cast<double>(old) - centre + 0.5) / stretch, filter));
    sum += weights.back();
  }
  for (const double weight : weights)
    taps.weights.push_back(static_cast<int32_t>(std::lround(weight / sum * (1 << kFractionBits))));
  return taps;
}

// What makes each visible pixel of a side.
struct Axis {
  Axis(int64_t from, const Extent& extent, Filter filter) {
    for (int64_t i = 0; i < extent.visible; ++i) pixels.push_back(taps_of(extent.cut + i, from, extent.scaled, filter));
  }

  // The range of old pixels that are read.
  int64_t begin() const { return pixels.front().first; }
  int64_t end() const { return pixels.back().first + std::ssize(pixels.back().weights); }

  std::vector<Taps> pixels;
};

// [outer, the old pixels that are read, inner] -> [outer, the new pixels, inner]
Levels resampled(const Levels& levels, const Axis& axis, int64_t inner) {
  const int64_t from = axis.end() - axis.begin();
  const int64_t to = std::ssize(axis.pixels);
  const int64_t outer = std::ssize(levels) / (from * inner);
  Levels result(outer * to * inner);
  for (int64_t pixel = 0; pixel < to; ++pixel) {
    const std::vector<int32_t>& weights = axis.pixels[pixel].weights;
    const int64_t first = axis.pixels[pixel].first - axis.begin();
    for (int64_t row = 0; row < outer; ++row) {
      for (int64_t i = 0; i < inner; ++i) {
        int64_t sum = 1 << (kFractionBits - 1);
        for (int64_t tap = 0; tap < std::ssize(weights); ++tap)
          sum += int64_t{weights[tap]} * levels[(row * from + first + tap) * inner + i];
        result[(row * to + pixel) * inner + i] = std::clamp<int64_t>(sum >> kFractionBits, 0, 255);
      }
    }
  }
  return result;
}

// `length / per` is the image's length if it keeps its shape and its other side matches the frame's. The roundings
// are those of diffusers' crop and of Pillow's pad.
Extent extent_of(int64_t length, int64_t per, int64_t frame, Fit fit) {
  if (fit == Fit::crop) {
    const int64_t scaled = std::max(length / per, frame);
    return {scaled, frame, (scaled - frame) / 2, 0};
  }
  const int64_t exact = std::llrint(static_cast<double>(length) / static_cast<double>(per));
  const int64_t scaled = fit == Fit::pad ? std::clamp<int64_t>(exact, 1, frame) : frame;
  return {scaled, scaled, 0, std::llrint(static_cast<double>(frame - scaled) / 2)};
}

}  // namespace

Placement placement_of(int64_t own_width, int64_t own_height, int64_t width, int64_t height, Fit fit) {
  return {extent_of(own_width * height, own_height, width, fit), extent_of(own_height * width, own_width, height, fit)};
}

Tensor resized(const Tensor& image, int64_t width, int64_t height, Filter filter, Fit fit) {
  if (image.rank() != 3 || image.size(2) != 3 || width < 1 || height < 1)
    throw std::logic_error("resized needs an image and a positive size");
  if (image.is_placeholder()) return Tensor::placeholder({height, width, 3});
  const auto [x, y] = placement_of(image.size(1), image.size(0), width, height, fit);
  const Axis columns(image.size(1), x, filter);
  const Axis rows(image.size(0), y, filter);
  const Tensor read = image.slice(0, rows.begin(), rows.end()).slice(1, columns.begin(), columns.end());
  const Tensor contiguous = read.is_contiguous() ? read : convert(read, DType::f32);
  Levels levels(read.count());
  std::ranges::transform(contiguous.floats(), levels.begin(), level_of_value);
  // The order changes the rounding. Pillow 13 starts with the height if that shrinks by far more than the width.
  const bool height_first = image.size(0) - y.scaled > 2 * std::max<int64_t>(image.size(1) - x.scaled, 0);
  if (height_first) levels = resampled(levels, rows, read.size(1) * 3);
  levels = resampled(levels, columns, 3);
  if (!height_first) levels = resampled(levels, rows, x.visible * 3);

  Tensor frame = Tensor::empty({height, width, 3});
  std::ranges::fill(frame.floats(), value_of_level(0));
  for (int64_t row = 0; row < y.visible; ++row) {
    std::ranges::transform(std::span(levels).subspan(row * x.visible * 3, x.visible * 3),
                           frame[y.margin + row].floats().begin() + x.margin * 3, value_of_level);
  }
  return frame;
}

}  // namespace mutoscope
