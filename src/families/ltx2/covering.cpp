#include "families/ltx2/covering.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace mutoscope::ltx2 {
namespace {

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

}  // namespace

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

}  // namespace mutoscope::ltx2
