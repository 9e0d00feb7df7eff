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
  const double stretch = std::max(scale, 1.0);  // a wider filter keeps a smaller picture from aliasing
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

// [outer, from, inner] -> [outer, to, inner]
Levels resampled(const Levels& levels, int64_t outer, int64_t from, int64_t to, int64_t inner, Filter filter) {
  Levels result(outer * to * inner);
  for (int64_t pixel = 0; pixel < to; ++pixel) {
    const Taps taps = taps_of(pixel, from, to, filter);
    for (int64_t row = 0; row < outer; ++row) {
      for (int64_t i = 0; i < inner; ++i) {
        int64_t sum = 1 << (kFractionBits - 1);
        for (int64_t tap = 0; tap < std::ssize(taps.weights); ++tap)
          sum += int64_t{taps.weights[tap]} * levels[(row * from + taps.first + tap) * inner + i];
        result[(row * to + pixel) * inner + i] = std::clamp<int64_t>(sum >> kFractionBits, 0, 255);
      }
    }
  }
  return result;
}

}  // namespace

Tensor resized(const Tensor& picture, int64_t width, int64_t height, Filter filter) {
  if (picture.rank() != 3 || picture.size(2) != 3 || width < 1 || height < 1)
    throw std::logic_error("resized needs a picture and a positive size");
  const Tensor contiguous = picture.is_contiguous() ? picture : convert(picture, DType::f32);
  Levels levels(picture.count());
  std::ranges::transform(contiguous.floats(), levels.begin(), level_of_value);
  // The order changes the rounding. Pillow 13 starts with the height if that shrinks by far more than the width.
  const bool height_first = picture.size(0) - height > 2 * std::max<int64_t>(picture.size(1) - width, 0);
  if (height_first) levels = resampled(levels, 1, picture.size(0), height, picture.size(1) * 3, filter);
  levels = resampled(levels, height_first ? height : picture.size(0), picture.size(1), width, 3, filter);
  if (!height_first) levels = resampled(levels, 1, picture.size(0), height, width * 3, filter);
  Tensor result = Tensor::empty({height, width, 3});
  std::ranges::transform(levels, result.floats().begin(), value_of_level);
  return result;
}

}  // namespace mutoscope
