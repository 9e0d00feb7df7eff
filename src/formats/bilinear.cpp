#include "formats/bilinear.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace mutoscope {
namespace {

// A new pixel lies between the old pixels `before` and `after`, at the fraction `share` of the way to `after`.
struct Neighbours {
  int64_t before;
  int64_t after;
  float share;
};

std::vector<Neighbours> neighbours_along(int64_t from, int64_t to) {
  const float step = static_cast<float>(from) / static_cast<float>(to);
  std::vector<Neighbours> pixels(to);
  for (int64_t i = 0; i < to; ++i) {
    const float at = std::max(step * (static_cast<float>(i) + 0.5F) - 0.5F, 0.0F);
    const int64_t before = std::min(static_cast<int64_t>(at), from - 1);
    pixels[i] = {before, std::min(before + 1, from - 1), at - static_cast<float>(before)};
  }
  return pixels;
}

}  // namespace

Tensor interpolated(const Tensor& image, int64_t width, int64_t height) {
  const std::vector<Neighbours> columns = neighbours_along(image.size(1), width);
  Tensor result = Tensor::empty({height, width, 3});
  auto next = result.floats().begin();
  for (const Neighbours& row : neighbours_along(image.size(0), height)) {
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

}  // namespace mutoscope
