#pragma once

#include "layers/linear.h"

namespace mutoscope {

// Two linear layers with an activation between them.
class FeedForward {
 public:
  FeedForward(const Linear& first, Activation activation, const Linear& second)
      : first_(first), activation_(activation), second_(second) {}
  // As diffusers names it. The ranks share its hidden channels.
  FeedForward(const Scope& scope, int64_t width, int64_t hidden, bool bias = true)
      : first_(scope / "net.0.proj", width, scope.channels(hidden), {.bias = bias}),
        activation_(Activation::gelu_tanh),
        second_(scope / "net.2", scope.channels(hidden), width, {.bias = bias}) {}

  Tensor operator()(const Tensor& x) const { return second_(hidden(x)); }
  // stream += gate * layer(x)
  void add_to(const Tensor& stream, const Tensor& x, const Tensor& gate) const {
    second_.add_to(stream, hidden(x), gate);
  }

 private:
  Tensor hidden(const Tensor& x) const { return first_(x, {.activation = activation_}); }

  Linear first_;
  Activation activation_;
  Linear second_;
};

}  // namespace mutoscope
