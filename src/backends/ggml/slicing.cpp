#include "backends/ggml/slicing.h"

#include <algorithm>

namespace mutoscope::ggml {

std::vector<Span> spans_of(int64_t total, int64_t most) {
  constexpr int64_t kTile = 128;
  const int64_t unit = most >= kTile && total > most ? kTile : 1;
  most = std::max<int64_t>(most / unit * unit, 1);
  std::vector<Span> spans;
  for (int64_t start = 0; start < total; start = spans.back().stop())
    spans.push_back({start, std::min(round_up(ceil_div(total, ceil_div(total, most)), unit), total - start)});
  return spans;
}

void for_each_slice(const Tensors& tensors, int whole_axes, int64_t most,
                    const std::function<void(const Tensors&)>& visit) {
  const Tensor& first = tensors[0];
  if (first.count() == 0) return;
  int axis = 0;
  while (axis < first.rank() - whole_axes && first.size(axis) == 1) ++axis;
  if (first.count() <= most || axis >= first.rank() - whole_axes) return visit(tensors);
  for (const Span span : spans_of(first.size(axis), most / (first.count() / first.size(axis)))) {
    Tensors slices;
    for (const Tensor& x : tensors) slices.push_back(slice(x, axis, span));
    for_each_slice(slices, whole_axes, most, visit);
  }
}

Tensor reinterpreted(const Tensor& x, Shape shape, DType dtype) {
  return {{x.memory(), x.data()}, std::move(shape), dtype, x.place()};
}

}  // namespace mutoscope::ggml
