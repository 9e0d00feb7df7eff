#include "layers/convolution.h"

namespace mutoscope {
namespace {

// [out, in * 3 * 3] to [4 * out, in * 2 * 2], the output pixels of a block in row-major order.
Tensor fold_upsample(const Tensor& filter) {
  const Tensor original = convert(filter, DType::f32);
  const std::span<const float> taps = original.floats();
  const size_t kernels = taps.size() / 9;
  Tensor folded = Tensor::zeros({4 * filter.size(0), filter.size(1) / 9 * 4});
  const std::span<float> sums = folded.floats();
  for (size_t pixel = 0; pixel < 4; ++pixel) {
    for (size_t kernel = 0; kernel < kernels; ++kernel) {
      for (size_t tap = 0; tap < 9; ++tap) {
        // Along each axis, taps 0, 1, 2 land on inputs 0, 1, 1 for a block's first pixel, and 0, 0, 1 for its second.
        const size_t row = (tap / 3 + 1 - pixel / 2) / 2;
        const size_t column = (tap % 3 + 1 - pixel % 2) / 2;
        sums[(pixel * kernels + kernel) * 4 + row * 2 + column] += taps[kernel * 9 + tap];
      }
    }
  }
  return folded;
}

}  // namespace

Tensor fold_downsample(const Tensor& filter) {
  const int64_t out = filter.size(0);
  const int64_t in = filter.size(1) / 9;
  const Tensor padded = Tensor::zeros({out, in, 4, 4});
  copy_elements(filter.unflatten(1, {in, 3, 3}), padded.slice(2, 0, 3).slice(3, 0, 3));
  return convert(padded.reshape({out, in, 2, 2, 2, 2}).permute({0, 3, 5, 1, 2, 4}), DType::f32).reshape({out, 16 * in});
}

Tensor with_reflected_border(Ops& ops, const Tensor& frame) {
  const int64_t height = frame.size(0);
  const int64_t width = frame.size(1);
  Tensor padded = ops.empty({height + 2, width + 2, frame.size(2)}, ops.type());
  const Tensor middle = padded.slice(0, 1, height + 1);
  ops.copy(frame, middle.slice(1, 1, width + 1));
  // A side of one pixel has only itself to reflect.
  ops.copy(middle.select(1, std::min<int64_t>(2, width)), middle.select(1, 0));
  ops.copy(middle.select(1, std::max<int64_t>(width - 1, 1)), middle.select(1, width + 1));
  ops.copy(padded[std::min<int64_t>(2, height)], padded[0]);
  ops.copy(padded[std::max<int64_t>(height - 1, 1)], padded[height + 1]);
  return padded;
}

CausalConvolution::CausalConvolution(const Scope& scope, int64_t in, int64_t out, const Shape& kernel)
    : ops_(&scope.ops()) {
  const Shape shape{out, in, kernel[0], kernel[1], kernel[2]};
  filter_ = &(scope / "weight").filter(shape, shape, ops_->type());
  bias_ = &(scope / "bias").plain({out});
}

Tensor CausalConvolution::operator()(const Tensor& x, History& history, const Tensor& residual) const {
  const Packed& filter = filter_->packed();
  std::vector<Tensor>& frames = history[this];
  frames.push_back(ops_->operand(x));
  Tensor y =
      ops_->convolve(frames, filter, {.bias = bias_->tensor(), .residual = residual, .padding = filter.shape[3] / 2});
  if (std::ssize(frames) == filter.shape[2]) frames.erase(frames.begin());
  return y;
}

UpsampleConvolution::UpsampleConvolution(const Scope& scope, int64_t in, int64_t out) : ops_(&scope.ops()) {
  filter_ = &scope.weights().declare({.layout = {Piece::whole((scope / "weight").name(), {out, in, 3, 3})},
                                      .shape = {4 * out, in, 1, 2, 2},
                                      .form = Declaration::Form::filter,
                                      .dtype = ops_->type(),
                                      .transform = fold_upsample});
  Piece bias = Piece::whole((scope / "bias").name(), {out});
  bias.rows.assign(4, {0, out});
  bias_ = &scope.weights().declare({.layout = {bias}, .shape = {4 * out}});
}

Tensor UpsampleConvolution::operator()(const Tensor& x) const {
  const int64_t height = x.size(0);
  const int64_t width = x.size(1);
  const Tensor frame = ops_->operand(x);
  const Tensor sums = ops_->convolve({&frame, 1}, filter_->packed(), {.bias = bias_->tensor(), .padding = 1});
  const int64_t out = sums.size(2) / 4;
  const Tensor pixels = sums.unflatten(2, {4, out});  // [height + 1, width + 1, 4, out]
  const Tensor y = ops_->empty({height, 2, width, 2, out}, DType::f32);
  for (int64_t pixel = 0; pixel < 4; ++pixel) {
    // A block's second row and column look one input further on.
    const int64_t row = pixel / 2;
    const int64_t column = pixel % 2;
    ops_->copy(pixels.select(2, pixel).slice(0, row, row + height).slice(1, column, column + width),
               y.select(3, column).select(1, row));
  }
  return y.reshape({2 * height, 2 * width, out});
}

DownsampleConvolution::DownsampleConvolution(const Scope& scope, int64_t channels)
    : ops_(&scope.ops()),
      filter_(&scope.weights().declare({.layout = {Piece::whole((scope / "weight").name(), {channels, channels, 3, 3})},
                                        .shape = {channels, 4 * channels, 1, 2, 2},
                                        .form = Declaration::Form::filter,
                                        .dtype = ops_->type(),
                                        .transform = fold_downsample})),
      bias_(&(scope / "bias").plain({channels})) {}

Tensor DownsampleConvolution::operator()(const Tensor& x) const {
  const int64_t height = x.size(0) / 2;
  const int64_t width = x.size(1) / 2;
  const Tensor blocks = ops_->operand(x.reshape({height, 2, width, 2 * x.size(2)}).permute({0, 2, 1, 3}))
                            .reshape({height, width, 4 * x.size(2)});
  const Tensor sums = ops_->convolve({&blocks, 1}, filter_->packed(), {.bias = bias_->tensor(), .padding = 1});
  // The first row and column are those of the padding above and to the left.
  return ops_->contiguous(sums.slice(0, 1, height + 1).slice(1, 1, width + 1), DType::f32);
}

}  // namespace mutoscope
