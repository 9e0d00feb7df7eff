#pragma once

#include "engine/planner.h"
#include "layers/region.h"

namespace mutoscope {

// How latent frames are cut up for a VAE. It starts with one tile, the whole frame.
class Tiling {
 public:
  // Runs the network on the planner for one tile, and gives its usage for `count` like it.
  using Tracer = std::function<Planner::Usage(const Tile& tile, int64_t count)>;

  Tiling(int64_t rows, int64_t columns) : size_{rows, columns}, side_(std::max(rows, columns)) {}

  std::vector<Tile> tiles() const;
  // Settles on the largest tiles that fit or, if none do, on those that need the least, and adds them to the plan.
  void plan(Planner& planner, int64_t smallest_side, const Tracer& trace);

 private:
  std::vector<Span> spans_along(size_t axis) const;
  Planner::Usage trace_costliest(const Tracer& trace) const;

  std::array<int64_t, 2> size_;
  int64_t side_;
};

}  // namespace mutoscope
