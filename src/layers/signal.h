#pragma once

#include "layers/linear.h"

// Layers over a signal, f32 [samples, channels].
namespace mutoscope {

// A 1-D convolution, as a linear layer over each sample's neighbours. Beyond the ends there are zeros. Its checkpoint
// has a `weight`, or the `weight_g` and `weight_v` of weight normalisation.
class SignalConvolution {
 public:
  // It keeps the length.
  static SignalConvolution plain(const Scope& scope, int64_t in, int64_t out, int64_t kernel, int64_t dilation = 1,
                                 bool bias = true);
  // It makes the signal `factor` times as long. `kernel - factor` is even.
  static SignalConvolution transposed(const Scope& scope, int64_t in, int64_t out, int64_t kernel, int64_t factor);
  // It makes the signal `stride` times as short, as DAC does: the kernel spans two strides, and half of one is padding.
  static SignalConvolution strided(const Scope& scope, int64_t in, int64_t out, int64_t stride);

  Tensor operator()(const Tensor& signal) const;

 private:
  // The neighbours are at first, first + step, and so on.
  struct Window {
    int64_t first;
    int64_t step;
    int64_t count;
    int64_t stride = 1;  // Each run of this many samples counts as one.
  };

  SignalConvolution(Ops& ops, const Linear& linear, Window window, int64_t out, int64_t factor)
      : ops_(&ops), linear_(linear), window_(window), out_(out), factor_(factor) {}

  Ops* ops_;
  Linear linear_;
  Window window_;
  int64_t out_;
  int64_t factor_;
};

// Upsampling by a filter, seen from the input: each sample gives `factor` outputs, its phases, from a few neighbours.
// PyTorch's transposed convolution drops `padding` outputs at the start.
struct Phases {
  int64_t first_neighbour() const { return -((kernel - 1 - padding) / factor); }
  int64_t neighbours() const { return (factor - 1 + padding) / factor - first_neighbour() + 1; }
  // The filter's tap that joins the two, or -1.
  int64_t tap(int64_t phase, int64_t neighbour) const;
  // [factor, neighbours] from a filter's values on the host, scaled so that the signal keeps its level.
  Tensor taps_of(const Tensor& filter) const;

  int64_t kernel;
  int64_t factor;
  int64_t padding;
};

}  // namespace mutoscope
