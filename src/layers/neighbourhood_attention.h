#pragma once

#include <array>

#include "backends/ops.h"

// In neighbourhood attention, each token of a video attends to a box of tokens around it. As in NATTEN, a box that
// would cross the video's border moves inward and keeps its size.
namespace mutoscope {

// Queries attend in bricks with this side. A larger brick would compute more scores only to mask them.
constexpr int64_t kBrickSide = 4;

// A Neighbourhood describes one axis of the token grid.
struct Neighbourhood {
  // The result spans all the keys that these queries attend to.
  Span keys_of(Span some) const;
  Span keys() const { return keys_of(queries); }

  int64_t size;    // The whole grid has this many tokens along the axis.
  int64_t kernel;  // Each query attends to this many of them.
  Span queries;
};

// The axes are time, rows and columns.
using Neighbourhoods = std::array<Neighbourhood, 3>;

// `q` is [frames, rows, columns, heads * head_dim] for the axes' queries, and the result overwrites it. `k` and `v` are
// the same for the axes' keys. A brick takes all of `q`'s frames, so they should be few.
void attend_to_neighbours(Ops& ops, const Tensor& q, const Tensor& k, const Tensor& v, const Neighbourhoods& axes,
                          int64_t head_dim);

}  // namespace mutoscope
