#include "layers/bigvgan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "layers/config_reading.h"

namespace mutoscope {
namespace {

constexpr int64_t kEndKernel = 7;

int64_t last_width(const BigVganConfig& config) { return config.width >> config.factors.size(); }

Scope named(const BigVganConfig& config, const Scope& scope, const char* original, const char* diffusers) {
  return scope / (config.has_original_names ? original : diffusers);
}

// The last levels have only a few channels, and elementwise work pays for each row. So the result has several of the
// contiguous signal's samples in a row.
Tensor in_long_rows(const Tensor& x) {
  const int64_t samples = std::gcd(x.size(0), int64_t{32});
  return x.reshape({x.size(0) / samples, samples * x.size(1)});
}

Tensor sum_of(Ops& ops, const Tensor& a, const Tensor& b) {
  return ops.add(in_long_rows(a), in_long_rows(b)).reshape(a.shape());
}

}  // namespace

void BigVganConfig::check_upsamplers(const Json& kernel_sizes) const {
  const auto fits = [](int64_t kernel, int64_t factor) { return kernel >= factor && (kernel - factor) % 2 == 0; };
  if (factors.size() > 8 || width >> factors.size() == 0 || !std::ranges::equal(kernels, factors, fits))
    kernel_sizes.refuse("must each exceed their factor by an even number, with at most 8 of them");
}

void BigVganConfig::read_resnets(const Json& kernel_sizes, const Json& dilations) {
  for (size_t i = 0; const int64_t kernel : small_numbers(kernel_sizes, {}))
    resnets.push_back({kernel, small_numbers(dilations.at(i++), {})});
  if (resnets.empty()) kernel_sizes.refuse("must not be empty");
}

int64_t BigVganConfig::reach() const {
  const int64_t of_snake = ceil_div(antialias_kernel, antialias_factor);
  int64_t of_resnets = 0;
  for (const auto& [kernel, dilations] : resnets) {
    int64_t own = 0;
    for (const int64_t dilation : dilations) own += kernel / 2 * (dilation + 1) + 2 * of_snake;
    of_resnets = std::max(of_resnets, own);
  }
  // The reach is carried back from the last level to the first.
  int64_t samples = kEndKernel / 2 + of_snake;
  for (size_t level = factors.size(); level-- > 0;)
    samples = ceil_div(samples + of_resnets + kernels[level] / 2, factors[level]);
  return samples + kEndKernel / 2;
}

Tensor snake(Ops& ops, const Tensor& x, const Tensor& alpha, const Tensor& inverse_beta) {
  const Tensor rows = in_long_rows(x);
  const auto repeated = [&](const Tensor& by_channel) {
    const Tensor copies = ops.empty({rows.size(1) / x.size(1), x.size(1)}, DType::f32);
    ops.copy(by_channel.broadcast(copies.shape()), copies);
    return copies.flatten(0);
  };
  const Tensor wave = ops.activate(ops.multiply(rows, repeated(alpha)), Activation::sine_squared);
  ops.multiply(wave, repeated(inverse_beta), wave);
  ops.add(rows, wave, rows);
  return x;
}

BigVgan::Snake::Snake(const BigVganConfig& config, const Scope& scope, int64_t width)
    : ops(&scope.ops()),
      phases{config.antialias_kernel, config.antialias_factor, (config.antialias_kernel - config.antialias_factor) / 2},
      up(&scope.weights().declare({.layout = {Piece::whole((scope / "upsample.filter").name(), {1, 1, phases.kernel})},
                                   .shape = {phases.factor, phases.neighbours()},
                                   .transform = [own = phases](const Tensor& filter) { return own.taps_of(filter); }})),
      alpha(&(scope / "act.alpha").rewritten({width}, [](float logarithm) { return std::exp(logarithm); })),
      inverse_beta(
          &(scope / "act.beta").rewritten({width}, [](float logarithm) { return 1 / (std::exp(logarithm) + 1e-9F); })),
      down(&named(config, scope, "downsample.lowpass.filter", "downsample.filter")
                .plain({1, 1, phases.kernel}, {1, phases.kernel})) {}

Tensor BigVgan::Snake::operator()(const Tensor& x) const {
  const Tensor fine = ops->resample(x, {.taps = up->tensor(), .first = phases.first_neighbour()});
  snake(*ops, fine, alpha->tensor(), inverse_beta->tensor());
  return ops->resample(fine, {.taps = down->tensor(), .first = -((phases.kernel - 1) / 2), .step = phases.factor});
}

BigVgan::BigVgan(const BigVganConfig& config, const Scope& scope)
    : ops_(scope.ops()),
      conv_in_(
          SignalConvolution::plain(named(config, scope, "conv_pre", "conv_in"), config.in, config.width, kEndKernel)),
      snake_out_(config, named(config, scope, "activation_post", "act_out"), last_width(config)),
      conv_out_(SignalConvolution::plain(named(config, scope, "conv_post", "conv_out"), last_width(config), config.out,
                                         kEndKernel, 1, config.final_bias)) {
  for (int64_t i = 0, number = 0; i < std::ssize(config.factors); ++i) {
    const int64_t width = config.width >> (i + 1);
    const Scope upsampler = config.has_original_names ? scope / "ups" / i / 0 : scope / "upsamplers" / i;
    Level& level = levels_.emplace_back(
        SignalConvolution::transposed(upsampler, config.width >> i, width, config.kernels[i], config.factors[i]));
    for (const auto& [kernel, dilations] : config.resnets) {
      const Scope own = named(config, scope, "resblocks", "resnets") / number++;
      std::vector<Residual>& resnet = level.resnets.emplace_back();
      for (int64_t j = 0; j < std::ssize(dilations); ++j) {
        const Scope first = config.has_original_names ? own / "activations" / (2 * j) : own / "acts1" / j;
        const Scope second = config.has_original_names ? own / "activations" / (2 * j + 1) : own / "acts2" / j;
        resnet.push_back({{config, first, width},
                          SignalConvolution::plain(own / "convs1" / j, width, width, kernel, dilations[j]),
                          {config, second, width},
                          SignalConvolution::plain(own / "convs2" / j, width, width, kernel)});
      }
    }
  }
}

Tensor BigVgan::operator()(const Tensor& features) const {
  Tensor x = conv_in_(features);
  for (const Level& level : levels_) {
    x = level.upsampler(x);
    Tensor sum;
    for (const std::vector<Residual>& resnet : level.resnets) {
      Tensor h = x;
      for (const Residual& part : resnet)
        h = sum_of(ops_, h, part.plain(part.second_snake(part.dilated(part.first_snake(h)))));
      sum = sum ? sum_of(ops_, sum, h) : h;
    }
    x = ops_.multiply(sum, ops_.constant({1}, 1 / static_cast<float>(level.resnets.size())));
  }
  return conv_out_(snake_out_(x));
}

}  // namespace mutoscope
