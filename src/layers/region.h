#pragma once

#include <algorithm>
#include <array>

#include "weights/layout.h"

namespace mutoscope {

// Rows and columns of a frame.
using Tile = std::array<Span, 2>;

// The part of a frame [height, width, channels] that is being computed, and the part of that which is wanted in the
// end. A tile that keeps all that its convolutions reach gives what the whole frame would.
struct Region {
  static Region within(const Tensor& frame, const Tile& wanted) {
    return {{{{0, frame.size(0)}, {0, frame.size(1)}}}, wanted};
  }

  // `x` is what is held. Gives a view of what is wanted and this much around it, which is held from then on.
  Tensor crop(Tensor x, int64_t margin) {
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t start = std::max(held[axis].start, wanted[axis].start - margin);
      const int64_t stop =
          std::min(held[axis].start + held[axis].count, wanted[axis].start + wanted[axis].count + margin);
      x = x.slice(axis, start - held[axis].start, stop - held[axis].start);
      held[axis] = {start, stop - start};
    }
    return x;
  }

  Region enlarged(int64_t factor) const {
    Region result = *this;
    for (Tile* tile : {&result.held, &result.wanted}) {
      for (Span& span : *tile) span = {span.start * factor, span.count * factor};
    }
    return result;
  }

  Tile held;
  Tile wanted;
};

}  // namespace mutoscope
