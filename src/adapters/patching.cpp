#include "adapters/patching.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace mutoscope {
namespace {

// DoRA: scales each row of `v`, or each input's columns, to the length that `magnitude` gives it.
void set_lengths(const Tensor& v, const Tensor& magnitude, bool by_rows) {
  const std::span<float> values = v.floats();
  const std::span<const float> lengths = magnitude.floats();
  // Consecutive runs of this many elements take turns among the lengths.
  const size_t run = by_rows ? v.size(1) : v.size(1) / lengths.size();
  std::vector<double> factors(lengths.size());
  for (size_t start = 0; start < values.size(); start += run) {
    double& squares = factors[start / run % lengths.size()];
    for (const double value : values.subspan(start, run)) squares += value * value;
  }
  for (size_t i = 0; i < factors.size(); ++i) factors[i] = factors[i] > 0 ? lengths[i] / std::sqrt(factors[i]) : 0;
  for (size_t start = 0; start < values.size(); start += run) {
    const double factor = factors[start / run % lengths.size()];
    for (float& value : values.subspan(start, run)) value = static_cast<float>(value * factor);
  }
}

// `weight` is an f32 matrix.
void apply(Ops& ops, const Patch& patch, float strength, const Tensor& weight) {
  const Delta& delta = patch.change.delta;
  const Tensor dense = delta.dense(ops);
  const Tensor change = dense.reshape({dense.count() / weight.size(1), weight.size(1)});
  // `combine` gets each value of the change, and the weight's value that it lands on.
  const auto for_each_pair = [&](const auto& combine) {
    for (const auto& [from, to, count] : patch.rows) {
      const std::span<float> d = change.slice(0, from, from + count).floats();
      const std::span<float> w = weight.slice(0, to, to + count).floats();
      for (size_t i = 0; i < w.size(); ++i) combine(d[i], w[i]);
    }
  };
  if (delta.magnitude) {
    for_each_pair([](float& d, float w) { d += w; });
    set_lengths(change, convert(delta.magnitude, DType::f32), delta.magnitude_by_rows);
  }
  // What depends on the base is by now the finished weight, toward which the strength blends.
  const bool blends = delta.depends_on_base();
  for_each_pair([=](float d, float& w) { w = blends ? std::lerp(w, d, strength) : w + strength * d; });
}

float largest_magnitude(const Tensor& tensor) {
  float largest = 0;
  for (const float value : tensor.floats()) largest = std::max(largest, std::abs(value));
  return largest;
}

}  // namespace

bool all_plain(std::span<const Applied> patches) {
  return std::ranges::all_of(patches, [](const Applied& applied) { return applied.patch->change.delta.is_plain(); });
}

Factors stack(std::span<const Applied> patches, const Shape& shape) {
  int64_t rank = 0;
  for (const Applied& applied : patches) rank += applied.patch->change.delta.first.rank();
  const Shape matrix = matrix_shape(shape);
  Factors sum{.up = Tensor::zeros({matrix[0], rank}), .down = Tensor::empty({rank, matrix[1]})};
  for (int64_t first = 0; const auto& [patch, strength] : patches) {
    const Delta& delta = patch->change.delta;
    const int64_t last = first + delta.first.rank();
    copy_rows(patch->rows, scaled(as_matrix(delta.first.up), strength * delta.scale), sum.up.slice(1, first, last));
    copy_elements(as_matrix(delta.first.down), sum.down.slice(0, first, last));
    first = last;
  }
  return sum;
}

Factors through_piece(const Factors& factors, const Piece& piece) {
  Piece rows = Piece::whole(piece.name, factors.up.shape());
  rows.rows = piece.rows;
  Piece columns = Piece::whole(piece.name, factors.down.shape());
  columns.columns = piece.columns;
  return {.up = lay_out({rows}, [&](const Piece&) { return factors.up; }),
          .down = lay_out({columns}, [&](const Piece&) { return factors.down; })};
}

PatchedTensor::PatchedTensor(Ops& ops, Tensor base, std::span<const Applied> patches) : base_(std::move(base)) {
  if (!all_plain(patches)) {
    base_ = apply_in_order(ops, base_, patches);
  } else if (!patches.empty()) {
    factors_ = stack(patches, base_.shape());
  }
}

float PatchedTensor::largest_change() const {
  if (!factors_.up) return std::numeric_limits<float>::infinity();
  return largest_magnitude(factors_.up) * largest_magnitude(factors_.down) * static_cast<float>(factors_.rank());
}

PatchedRows PatchedTensor::rows_of(Piece piece) const {
  piece.destination = 0;
  const auto [up, down] = factors_.up ? through_piece(factors_, piece) : Factors();
  return {lay_out({piece}, [this](const Piece&) { return base_; }), up, down};
}

Tensor apply_in_order(Ops& ops, const Tensor& base, std::span<const Applied> patches) {
  Tensor weight = convert(base, DType::f32);
  for (const auto& [patch, strength] : patches) {
    if (const Shape& shape = patch->change.delta.padded_shape; !shape.empty()) weight = padded(weight, shape);
    apply(ops, *patch, strength, as_matrix(weight));
  }
  return weight;
}

Tensor padded(const Tensor& tensor, const Shape& shape) {
  if (tensor.count() == element_count(shape)) return convert(tensor, DType::f32).reshape(shape);
  Tensor result = Tensor::zeros(shape);
  Tensor corner = result;
  for (int axis = 0; axis < tensor.rank(); ++axis) corner = corner.slice(axis, 0, tensor.size(axis));
  copy_elements(tensor, corner);
  return result;
}

}  // namespace mutoscope
