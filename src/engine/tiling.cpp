#include "engine/tiling.h"

namespace mutoscope {

std::vector<Tile> Tiling::tiles() const {
  std::vector<Tile> all;
  for (const Span& rows : spans_along(0)) {
    for (const Span& columns : spans_along(1)) all.push_back({rows, columns});
  }
  return all;
}

void Tiling::plan(Planner& planner, int64_t smallest_side, const Tracer& trace) {
  side_ = std::max(size_[0], size_[1]);
  Planner::Usage least = trace_costliest(trace);
  for (Tiling smaller = *this; !planner.fits(least) && smaller.side_ > smallest_side;) {
    smaller.side_ = std::max(smaller.side_ - ceil_div(smaller.side_, 4), smallest_side);
    const Planner::Usage usage = smaller.trace_costliest(trace);
    if (usage.network.peak_bytes < least.network.peak_bytes) std::tie(least, side_) = std::tie(usage, smaller.side_);
  }
  planner.add(least);
}

// As even as they can be. The last is among the longest.
std::vector<Span> Tiling::spans_along(size_t axis) const {
  const int64_t size = size_[axis];
  const int64_t count = ceil_div(size, side_);
  std::vector<Span> spans(count);
  for (int64_t i = 0; i < count; ++i) spans[i] = {size * i / count, size * (i + 1) / count - size * i / count};
  return spans;
}

// The largest, with context on as many sides as any has.
Planner::Usage Tiling::trace_costliest(const Tracer& trace) const {
  Tile tile;
  int64_t count = 1;
  for (size_t axis = 0; axis < 2; ++axis) {
    const std::vector<Span> spans = spans_along(axis);
    const int64_t length = spans.back().count;
    tile[axis] = {spans.size() > 2 ? (size_[axis] - length) / 2 : 0, length};
    count *= std::ssize(spans);
  }
  Planner::Usage usage = trace(tile, count);
  usage.network.tiles = count;
  return usage;
}

}  // namespace mutoscope
