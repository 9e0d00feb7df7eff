#include "layers/blending.h"

#include <algorithm>

namespace mutoscope {

void blend(const Tensor& neighbour, const Tensor& tile, int axis, int64_t overlap) {
  overlap = std::min({overlap, neighbour.size(axis), tile.size(axis)});
  for (int64_t line = 0; line < overlap; ++line) {
    const Tensor from = neighbour.select(axis, neighbour.size(axis) - overlap + line);
    const Tensor to = tile.select(axis, line);
    const float own = static_cast<float>(line) / static_cast<float>(overlap);
    for (int64_t cell = 0; cell < to.row_count(); ++cell) {
      const auto* theirs = reinterpret_cast<const float*>(from.row(cell));
      auto* ours = reinterpret_cast<float*>(to.row(cell));
      for (int64_t i = 0; i < to.size(-1); ++i) ours[i] = theirs[i] * (1 - own) + ours[i] * own;
    }
  }
}

}  // namespace mutoscope
