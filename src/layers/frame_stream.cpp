#include "layers/frame_stream.h"

#include <deque>

#include "layers/convolution.h"

namespace mutoscope {

Frames frames_of(Tensor clip) {
  return
      [clip = std::move(clip), next = int64_t{0}]() mutable { return next < clip.size(0) ? clip[next++] : Tensor(); };
}

Tensor whole_clip(Ops& ops, const Frames& frames, int64_t count) {
  Tensor clip;
  for (int64_t index = 0; index < count; ++index) {
    const Tensor frame = frames();
    if (!clip) clip = ops.empty({count, frame.size(0), frame.size(1), frame.size(2)}, frame.dtype());
    ops.copy(frame, clip[index]);
  }
  return clip;
}

Frames each_frame(Frames frames, std::function<Tensor(const Tensor&)> change) {
  return [frames = std::move(frames), change = std::move(change)] {
    const Tensor frame = frames();
    return frame ? change(frame) : frame;
  };
}

std::pair<Frames, Frames> fork(Frames frames) {
  const auto waiting = std::make_shared<std::deque<Tensor>>();
  Frames first = each_frame(std::move(frames), [waiting](const Tensor& frame) { return waiting->emplace_back(frame); });
  return {std::move(first), [waiting] {
            Tensor frame = std::move(waiting->at(0));
            waiting->pop_front();
            return frame;
          }};
}

ClipConvolution::ClipConvolution(const Scope& scope, int64_t in, int64_t out, Padding padding)
    : ops_(&scope.ops()),
      padding_(padding),
      filter_(&(scope / "weight").filter({out, in, 3, 3, 3}, {out, in, 3, 3, 3}, ops_->type())),
      bias_(&(scope / "bias").plain({out})) {}

Frames ClipConvolution::operator()(Frames x, Frames residual) const {
  using Time = Padding::Time;
  // Between calls, the window holds all but the newest frame of the next result.
  return [this, x = each_frame(std::move(x), [this](const Tensor& frame) { return operand(frame); }),
          residual = std::move(residual), window = std::vector<Tensor>(), ended = false]() mutable -> Tensor {
    const bool causal = padding_.time == Time::repeated_and_causal;
    Tensor newest = ended ? Tensor() : x();
    if (newest && window.empty()) {
      window.assign(padding_.time == Time::zeros ? 1 : 2, newest);
      if (!causal) newest = x();
    }
    if (!newest) {
      if (std::exchange(ended, true) || causal || window.empty()) {
        window.clear();
        return {};
      }
      newest =
          padding_.time == Time::zeros ? operand(ops_->constant({1}, 0).broadcast(window[0].shape())) : window.back();
    }
    window.push_back(std::move(newest));
    const Convolution options{bias_->tensor(), residual ? residual() : Tensor(), padding_.reflects ? 0 : 1};
    Tensor y = ops_->convolve(window, filter_->packed(), options);
    window.erase(window.begin(), window.end() - 2);
    return y;
  };
}

Tensor ClipConvolution::operand(const Tensor& frame) const {
  return padding_.reflects ? with_reflected_border(*ops_, frame) : ops_->operand(frame);
}

}  // namespace mutoscope
