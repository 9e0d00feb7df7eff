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

// The result locates the middle `kept` pixels of an axis that is scaled `from` one length `to` another.
std::vector<Neighbours> neighbours_along(int64_t from, int64_t to, int64_t kept) {
  const int64_t first = (to - kept) / 2;
  const float step = static_cast<float>(from) / static_cast<float>(to);
  std::vector<Neighbours> pixels(kept);
  for (int64_t i = 0; i < kept; ++i) {
    const float at = std::max(step * (static_cast<float>(first + i) + 0.5F) - 0.5F, 0.0F);
    const int64_t before = std::min(static_cast<int64_t>(at), from - 1);
    pixels[i] = {before, std::min(before + 1, from - 1), at - static_cast<float>(before)};
  }
  return pixels;
}

Tensor sampled(const Tensor& image, const std::vector<Neighbours>& columns, const std::vector<Neighbours>& rows) {
  Tensor result = Tensor::empty({std::ssize(rows), std::ssize(columns), 3});
  auto next = result.floats().begin();
  for (const Neighbours& row : rows) {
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

Tensor interpolated(const Tensor& image, int64_t width, int64_t height) {
  return sampled(image, neighbours_along(image.size(1), width, width), neighbours_along(image.size(0), height, height));
}

Tensor interpolated_to_cover(const Tensor& image, int64_t width, int64_t height) {
  if (image.is_placeholder()) return Tensor::placeholder({height, width, 3});
  const double factor = std::max(static_cast<double>(height) / static_cast<double>(image.size(0)),
                                 static_cast<double>(width) / static_cast<double>(image.size(1)));
  const auto middle_of = [factor](int64_t size, int64_t kept) {
    return neighbours_along(size, static_cast<int64_t>(std::ceil(static_cast<double>(size) * factor)), kept);
  };
  return sampled(image, middle_of(image.size(1), width), middle_of(image.size(0), height));
}

}  // namespace mutoscope
