#include "layers/neighbourhood_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <vector>

namespace mutoscope {
namespace {

// One attention takes this many bricks as further heads, which bounds the gathered keys. The count is odd so that a
// head's keys don't all fall into one set of the cache.
constexpr int64_t kBricksAtOnce = 11;

// A BrickSide describes a brick along one axis. Its spans index the tensors that hold the queries and the keys.
struct BrickSide {
  Span queries;
  Span keys;
  Shape first_keys;  // Each query's box starts at this one of the brick's keys.

  int64_t kernel() const { return keys.count - first_keys.back(); }
};

std::vector<BrickSide> brick_sides(const Neighbourhood& axis, int64_t length) {
  std::vector<BrickSide> sides;
  for (int64_t start = 0; start < axis.queries.count; start += length) {
    const Span queries{axis.queries.start + start, std::min(length, axis.queries.count - start)};
    const Span keys = axis.keys_of(queries);
    BrickSide side{{start, queries.count}, {keys.start - axis.keys().start, keys.count}, {}};
    for (int64_t query = queries.start; query < queries.stop(); ++query)
      side.first_keys.push_back(axis.keys_of({query, 1}).start - keys.start);
    sides.push_back(std::move(side));
  }
  return sides;
}

// The result is the bias [queries, keys] that confines each query to its box. Both are ordered by row, frame and
// column.
Tensor brick_mask(const Ops& ops, const BrickSide& rows, const BrickSide& time, const BrickSide& columns) {
  const int64_t keys = rows.keys.count * time.keys.count * columns.keys.count;
  return ops.table({rows.queries.count * time.queries.count * columns.queries.count, keys}, [&](std::span<float> mask) {
    std::ranges::fill(mask, -std::numeric_limits<float>::infinity());
    for (const int64_t top : rows.first_keys) {
      for (const int64_t earliest : time.first_keys) {
        for (const int64_t left : columns.first_keys) {
          for (int64_t row = top; row < top + rows.kernel(); ++row) {
            for (int64_t frame = earliest; frame < earliest + time.kernel(); ++frame) {
              const int64_t first = (row * time.keys.count + frame) * columns.keys.count + left;
              std::ranges::fill(mask.subspan(first, columns.kernel()), 0.0F);
            }
          }
          mask = mask.subspan(keys);
        }
      }
    }
  });
}

// The result is [rows, frames, a brick's columns, bricks, channels]. With the rows outermost, the keys of each row of
// bricks are a slice of it.
Tensor gathered_keys(Ops& ops, const Tensor& x, std::span<const BrickSide> columns) {
  Tensor all = ops.empty({x.size(1), x.size(0), columns[0].keys.count, std::ssize(columns), x.size(3)}, x.dtype());
  for (int64_t index = 0; const BrickSide& side : columns)
    ops.copy(x.slice(2, side.keys.start, side.keys.stop()).permute({1, 0, 2, 3}), all.select(3, index++));
  return all;
}

}  // namespace

Span Neighbourhood::keys_of(Span some) const {
  const int64_t box = std::min(kernel, size);
  const auto first_key = [&](int64_t query) { return std::clamp<int64_t>(query - box / 2, 0, size - box); };
  return {first_key(some.start), first_key(some.stop() - 1) + box - first_key(some.start)};
}

void attend_to_neighbours(Ops& ops, const Tensor& q, const Tensor& k, const Tensor& v, const Neighbourhoods& axes,
                          int64_t head_dim) {
  const auto scale = static_cast<float>(1 / std::sqrt(static_cast<double>(head_dim)));
  const BrickSide time = brick_sides(axes[0], axes[0].queries.count).front();
  const std::vector<BrickSide> all_rows = brick_sides(axes[1], kBrickSide);
  const std::vector<BrickSide> all_columns = brick_sides(axes[2], kBrickSide);
  std::map<std::pair<Shape, Shape>, Tensor> masks;

  for (std::span<const BrickSide> rest = all_columns; !rest.empty();) {
    // Bricks go together if they share a mask, as all do except those near a border.
    int64_t count = 1;
    while (count < std::min(kBricksAtOnce, std::ssize(rest)) && rest[count].first_keys == rest[0].first_keys) ++count;
    const std::span<const BrickSide> columns = rest.first(count);
    rest = rest.subspan(count);

    const Tensor own = q.slice(2, columns.front().queries.start, columns.back().queries.stop())
                           .unflatten(2, {count, columns[0].queries.count})
                           .permute({1, 0, 3, 2, 4});
    const Tensor queries = ops.contiguous(own, q.dtype());
    const Tensor keys = gathered_keys(ops, k, columns);
    const Tensor values = gathered_keys(ops, v, columns);
    const auto by_head = [&](const Tensor& x, Span rows) {
      return x.slice(0, rows.start, rows.stop())
          .reshape({rows.count * x.size(1) * x.size(2), count * x.size(4) / head_dim, head_dim});
    };
    for (const BrickSide& rows : all_rows) {
      Tensor& mask = masks[{rows.first_keys, columns[0].first_keys}];
      if (!mask) mask = brick_mask(ops, rows, time, columns[0]);
      const Tensor y = ops.attention(by_head(queries, rows.queries), by_head(keys, rows.keys),
                                     by_head(values, rows.keys), {.scale = scale, .bias = mask});
      const Tensor place = own.slice(0, rows.queries.start, rows.queries.stop());
      ops.copy(y.reshape(place.shape()), place);
    }
  }
}

}  // namespace mutoscope
