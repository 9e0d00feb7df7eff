#include "layers/signal.h"

#include <algorithm>

namespace mutoscope {
namespace {

// Of neighbours laid side by side at a time.
constexpr int64_t kMostElements = int64_t{1} << 22;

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
  const Linear linear(scope.weights(),
                      {.layout = {Piece::whole((scope / "weight").name(), {out, in, kernel})},
                       .shape = {out, kernel * in},
                       .transform = by_neighbour},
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
                      {.layout = {Piece::whole((scope / "weight").name(), {in, out, kernel})},
                       .shape = {factor * out, phases.neighbours() * in},
                       .transform = by_phase},
                      &scope.weights().declare({.layout = {bias}, .shape = {factor * out}}));
  return {scope.ops(), linear, {phases.first_neighbour(), 1, phases.neighbours()}, out, factor};
}

Tensor SignalConvolution::operator()(const Tensor& x) const {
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
