#include "layers/signal.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace mutoscope {
namespace {

// Of neighbours laid side by side at a time.
constexpr int64_t kMostElements = int64_t{1} << 22;

// The filter is stored in one shape, and `arrange` makes a matrix of the other shape from it.
Declaration filter_of(const Scope& scope, const Shape& stored, Shape held,
                      std::function<Tensor(const Tensor&)> arrange) {
  WeightSet& weights = scope.weights();
  if (!weights.checkpoint().tensors.contains((scope / "weight_v").name()))
    return {.layout = {Piece::whole((scope / "weight").name(), stored)},
            .shape = std::move(held),
            .transform = std::move(arrange)};

  // Each row of weight_v gives a direction, and weight_g gives its length.
  const Piece lengths = Piece::whole((scope / "weight_g").name(), {stored[0], 1, 1});
  weights.claim(lengths);
  const auto fold = [&weights, lengths, arrange = std::move(arrange)](const Tensor& directions) {
    const Tensor filter = convert(directions, DType::f32);
    const Tensor wanted = weights.read_floats(lengths);
    for (int64_t index = 0; const float length : wanted.floats()) {
      const std::span<float> row = filter[index++].floats();
      const double own = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
      for (float& value : row) value = own > 0 ? static_cast<float>(value / own * length) : 0;
    }
    return arrange(filter);
  };
  return {.layout = {Piece::whole((scope / "weight_v").name(), stored)}, .shape = std::move(held), .transform = fold};
}

}  // namespace

int64_t Phases::tap(int64_t phase, int64_t neighbour) const {
  const int64_t index = phase + padding - (first_neighbour() + neighbour) * factor;
  return index >= 0 && index < kernel ? index : -1;
}

Tensor Phases::taps_of(const Tensor& filter) const {
  const Tensor values = convert(filter, DType::f32);
  Tensor taps = Tensor::zeros({factor, neighbours()});
  for (int64_t i = 0; i < taps.count(); ++i) {
    const int64_t index = tap(i / neighbours(), i % neighbours());
    if (index >= 0) taps.floats()[i] = static_cast<float>(factor) * values.floats()[index];
  }
  return taps;
}

SignalConvolution SignalConvolution::plain(const Scope& scope, int64_t in, int64_t out, int64_t kernel,
                                           int64_t dilation, bool bias) {
  const auto by_neighbour = [=](const Tensor& stored) {
    return convert(stored.unflatten(1, {in, kernel}).permute({0, 2, 1}), DType::f32);
  };
  const Linear linear(scope.weights(), filter_of(scope, {out, in, kernel}, {out, kernel * in}, by_neighbour),
                      bias ? &(scope / "bias").plain({out}) : nullptr);
  return {scope.ops(), linear, {-(dilation * (kernel - 1) / 2), dilation, kernel}, out, 1};
}

SignalConvolution SignalConvolution::transposed(const Scope& scope, int64_t in, int64_t out, int64_t kernel,
                                                int64_t factor) {
  const Phases phases{kernel, factor, (kernel - factor) / 2};
  const auto by_phase = [=](const Tensor& stored) {
    const Tensor taps = stored.unflatten(1, {out, kernel}).permute({2, 1, 0});
    Tensor matrix = Tensor::zeros({factor, out, phases.neighbours(), in});
    for (int64_t phase = 0; phase < factor; ++phase) {
      for (int64_t neighbour = 0; neighbour < phases.neighbours(); ++neighbour) {
        const int64_t tap = phases.tap(phase, neighbour);
        if (tap >= 0) copy_elements(taps[tap], matrix[phase].select(1, neighbour));
      }
    }
    return matrix;
  };
  Piece bias = Piece::whole((scope / "bias").name(), {out});
  bias.rows.assign(factor, {0, out});
  const Linear linear(scope.weights(),
                      filter_of(scope, {in, out, kernel}, {factor * out, phases.neighbours() * in}, by_phase),
                      &scope.weights().declare({.layout = {bias}, .shape = {factor * out}}));
  return {scope.ops(), linear, {phases.first_neighbour(), 1, phases.neighbours()}, out, factor};
}

// The kernel lies within three runs of `stride` samples.
SignalConvolution SignalConvolution::strided(const Scope& scope, int64_t in, int64_t out, int64_t stride) {
  const auto by_neighbour = [=](const Tensor& stored) {
    const int64_t first = stride - ceil_div(stride, 2);
    Tensor matrix = Tensor::zeros({out, 3 * stride, in});
    copy_elements(stored.unflatten(1, {in, 2 * stride}).permute({0, 2, 1}), matrix.slice(1, first, first + 2 * stride));
    return matrix;
  };
  const Linear linear(scope.weights(), filter_of(scope, {out, in, 2 * stride}, {out, 3 * stride * in}, by_neighbour),
                      &(scope / "bias").plain({out}));
  return {scope.ops(), linear, {-1, 1, 3, stride}, out, 1};
}

Tensor SignalConvolution::operator()(const Tensor& signal) const {
  const int64_t stride = window_.stride;
  const Tensor x = stride == 1 ? signal : signal.reshape({signal.size(0) / stride, stride * signal.size(1)});
  const int64_t samples = x.size(0);
  const int64_t in = x.size(1);
  const Tensor zeros = ops_->constant({in}, 0);
  const Tensor y = ops_->empty({samples, factor_ * out_}, DType::f32);
  const int64_t most = std::max<int64_t>(kMostElements / (window_.count * in), 1);
  for (int64_t start = 0; start < samples; start += most) {
    const int64_t count = std::min(most, samples - start);
    const Tensor neighbours = ops_->empty({count, window_.count, in}, DType::f32);
    for (int64_t i = 0; i < window_.count; ++i) {
      const int64_t from = start + window_.first + i * window_.step;
      const int64_t first = std::clamp<int64_t>(-from, 0, count);
      const int64_t last = std::clamp<int64_t>(samples - from, first, count);
      const Tensor column = neighbours.select(1, i);
      if (last - first < count) ops_->copy(zeros.broadcast(column.shape()), column);
      if (last > first) ops_->copy(x.slice(0, from + first, from + last), column.slice(0, first, last));
    }
    linear_.write_to(y.slice(0, start, start + count), neighbours.reshape({count, window_.count * in}));
  }
  return y.reshape({samples * factor_, out_});
}

}  // namespace mutoscope
