#include "backends/ggml/norms.h"

#include <algorithm>

#include "backends/ggml/activations.h"

namespace mutoscope::ggml {
namespace {

Tensor rms_from(const Math& m, const Tensor& sum_of_squares, int64_t count, float eps) {
  return m.map(ggml_sqrt, m.affine(sum_of_squares, 1 / static_cast<float>(count), eps));
}

// ggml's own LayerNorm takes the variance as a difference of two means, which loses it beside a large mean.
Tensor normalized(const Math& m, const Tensor& x, const Norm& norm) {
  const int64_t width = x.size(-1);
  Tensor n = m.packed(x);
  if (norm.kind != Norm::Kind::rms) n = m.subtract(n, m.affine(m.sum(n), 1 / static_cast<float>(width)));
  const Tensor squares = m.sum_of_squares(n);
  n = m.divide(n, norm.kind == Norm::Kind::deviation ? m.affine(rms_from(m, squares, width, 0), 1, norm.eps)
                                                     : rms_from(m, squares, width, norm.eps));
  if (norm.gain) m.multiply(n, norm.gain, n);
  if (norm.bias) m.add(n, norm.bias, n);
  return n;
}

Tensor modulated(const Math& m, const Tensor& n, const Tensor& scale, const Tensor& shift, const Tensor& into = {}) {
  const Tensor scaled = m.multiply(n, m.affine(without_repeats(scale), 1, 1), into);
  return m.add(scaled, shift, scaled);
}

// It turns the pairs of x [..., 2, pairs] in place.
void rotate(const Math& m, const Tensor& x, const Tensor& cos, const Tensor& sin) {
  const Tensor first = m.packed(x.select(-2, 0));
  const Tensor second = m.packed(x.select(-2, 1));
  const Tensor new_first = m.subtract(m.multiply(first, cos), m.multiply(second, sin));
  m.add(m.multiply(second, cos), m.multiply(first, sin), x.select(-2, 1));
  m.copy(new_first, x.select(-2, 0));
}

// It views the first channels of x [batch, tokens, heads, dim] as [batch, tokens, heads, 2, pairs].
Tensor pairs_of(const Tensor& x, int64_t pairs, bool interleaved) {
  const Tensor turned = x.slice(3, 0, 2 * pairs);
  return interleaved ? turned.unflatten(3, {pairs, 2}).permute({0, 1, 2, 4, 3}) : turned.unflatten(3, {2, pairs});
}

// The result is the cos or the sin of each of x's pairs, as [tokens, heads, pairs]. A pair that is left alone has
// `at_rest`.
Tensor angles_of(const Math& m, const SplitRope& options, Tensor AxisTable::* which, float at_rest, Span tokens,
                 int64_t heads, int64_t pairs) {
  const int64_t axes = std::ssize(options.tables);
  const int64_t stop = (options.head_start + heads) * pairs;
  const int64_t slots = std::max<int64_t>(stop - options.pad, 0);
  const int64_t columns = ceil_div(slots, axes);
  const Tensor all = m.empty({tokens.count, options.pad + columns * axes});
  const Tensor by_table = all.slice(1, options.pad, all.size(1)).unflatten(1, {columns, axes});
  const Tensor numbers = m.range(options.first_token + tokens.start, tokens.count);
  for (int64_t index = 0; index < std::min(axes, slots); ++index) {
    const AxisTable& table = options.tables[index];
    const int64_t inner = element_count(Shape(options.grid.begin() + table.axis + 1, options.grid.end()));
    const Tensor positions = m.remainder(m.quotient(numbers, inner), options.grid[table.axis]);
    const int64_t own = ceil_div(slots - index, axes);
    m.copy(m.gather((table.*which).slice(1, 0, own), positions), by_table.select(2, index).slice(1, 0, own));
  }
  const Tensor angles = all.slice(1, options.head_start * pairs, stop).unflatten(1, {heads, pairs});
  for (int64_t head = 0; head < heads; ++head)
    m.fill(angles.select(1, head).slice(1, 0, options.unrotated_pairs(head, pairs)), at_rest);
  return angles;
}

}  // namespace

void normalize(const Math& m, const Tensor& x, const Norm& norm, Activation activation, const Tensor& y) {
  for_each_slice({x, y}, 1, m.limits().slice, [&](const Tensors& own) {
    m.copy(activated(m, normalized(m, own[0], norm), activation, y.dtype()), own[1]);
  });
}

void sum_squares(const Math& m, const Tensor& x, const Tensor& y) {
  if (x.count() == 0) m.fill(y, 0);
  for_each_slice({x, y.unsqueeze(2)}, 1, m.limits().slice,
                 [&](const Tensors& own) { m.copy(m.sum_of_squares(own[0]), own[1]); });
}

void norm_modulate(const Math& m, const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                   std::span<const Segment> segments, const Tensor& y) {
  for (const Span tokens : spans_of(x.size(0), m.limits().slice / x.size(1))) {
    const Tensor n = normalized(m, slice(x, 0, tokens), norm);
    for (const auto& [start, stop, row] : segments) {
      if (stop <= tokens.start || start >= tokens.stop()) continue;
      const Tensor own =
          n.slice(0, std::max(start, tokens.start) - tokens.start, std::min(stop, tokens.stop()) - tokens.start);
      modulated(m, own, scale[row], shift[row], own);
    }
    m.copy(n, slice(y, 0, tokens));
  }
}

void scale_shift(const Math& m, const Tensor& x, const Tensor& scale, const Tensor& shift, const Tensor& y) {
  const Shape by_row{scale.size(1), x.size(1) / scale.size(1)};
  const Tensor input = x.unflatten(1, by_row);
  const auto for_tokens = [&input](const Tensor& table) { return table.unsqueeze(2).broadcast(input.shape()); };
  for_each_slice({input, for_tokens(scale), for_tokens(shift), y.unflatten(1, by_row)}, 0, m.limits().slice,
                 [&m](const Tensors& own) { m.copy(modulated(m, own[0], own[1], own[2]), own[3]); });
}

void rms_rope(const Math& m, const Tensor& x, const RmsRope& options) {
  const int64_t pairs = options.rope ? options.rope.size(3) : 0;
  for_each_slice({x, options.rope, options.sum_of_squares}, 2, m.limits().slice, [&](const Tensors& own) {
    const Tensor values = m.packed(own[0]);
    const Tensor rows = options.across_heads ? values.flatten(2) : values;
    const Tensor rms = own[2] ? rms_from(m, own[2].unsqueeze(2), options.full_width, options.eps)
                              : rms_from(m, m.sum_of_squares(rows), rows.size(-1), options.eps);
    m.multiply(m.divide(rows, rms, rows), options.gain, rows);
    if (pairs > 0) rotate(m, pairs_of(values, pairs, options.interleaved), own[1].select(4, 0), own[1].select(4, 1));
    if (values.data() != own[0].data()) m.copy(values, own[0]);
  });
}

void split_rope(const Math& m, const Tensor& x, const SplitRope& options) {
  const int64_t heads = x.size(2);
  const int64_t pairs = x.size(3) / 2;
  const int64_t width = std::max(x.size(0) * heads, options.head_start + heads) * x.size(3) + options.pad;
  for (const Span tokens : spans_of(x.size(1), m.limits().slice / width)) {
    const Tensor cos = angles_of(m, options, &AxisTable::cos, 1, tokens, heads, pairs);
    const Tensor sin = angles_of(m, options, &AxisTable::sin, 0, tokens, heads, pairs);
    rotate(m, pairs_of(slice(x, 1, tokens), pairs, false), cos, sin);
  }
}

}  // namespace mutoscope::ggml
