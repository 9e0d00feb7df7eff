#pragma once

#include "formats/json.h"
#include "layers/signal.h"

namespace mutoscope {

struct BigVganConfig {
  struct Resnet {
    int64_t kernel;
    Shape dilations;
  };

  // The check blames `kernel_sizes` unless `factors`, `kernels` and `width` suit each other.
  void check_upsamplers(const Json& kernel_sizes) const;
  void read_resnets(const Json& kernel_sizes, const Json& dilations);
  // A sample depends on at most this many frames of features on either side of its own.
  int64_t reach() const;

  int64_t in;
  int64_t width;  // Each upsampler halves the width.
  int64_t out;
  Shape factors;  // Each upsampler has a factor and a kernel size.
  Shape kernels;
  std::vector<Resnet> resnets;  // These resnets run side by side after each upsampler.
  int64_t antialias_factor;
  int64_t antialias_kernel;
  bool final_bias;
  bool has_original_names = false;  // The tensors are named as in NVIDIA's code, and not as in diffusers' vocoder.
};

// The result is x + sin(alpha * x)^2 * inverse_beta, with a value of each for every channel. It overwrites `x`.
Tensor snake(Ops& ops, const Tensor& x, const Tensor& alpha, const Tensor& inverse_beta);

// BigVGAN (Lee et al. 2023, arXiv:2206.04658) turns features [frames, in] into a signal [samples, out], in f32.
class BigVgan {
 public:
  BigVgan(const BigVganConfig& config, const Scope& scope);

  Tensor operator()(const Tensor& features) const;

 private:
  // The snake runs at a higher sample rate, so that its overtones don't alias.
  struct Snake {
    Snake(const BigVganConfig& config, const Scope& scope, int64_t width);
    Tensor operator()(const Tensor& x) const;

    Ops* ops;
    Phases phases;
    Weight* up;
    Weight* alpha;
    Weight* inverse_beta;
    Weight* down;
  };

  struct Residual {
    Snake first_snake;
    SignalConvolution dilated;
    Snake second_snake;
    SignalConvolution plain;
  };

  struct Level {
    SignalConvolution upsampler;
    std::vector<std::vector<Residual>> resnets;  // The resnets' results are averaged.
  };

  Ops& ops_;
  SignalConvolution conv_in_;
  std::vector<Level> levels_;
  Snake snake_out_;
  SignalConvolution conv_out_;
};

}  // namespace mutoscope
