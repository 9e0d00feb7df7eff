#pragma once

#include "layers/linear.h"

namespace mutoscope {

// Two linear layers with an activation between them.
class FeedForward {
 public:
  FeedForward(const Linear& first, Activation activation, const Linear& second)
      : first_(first), activation_(activation), second_(second) {}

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
