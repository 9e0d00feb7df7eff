#pragma once

#include <algorithm>

#include "layers/linear.h"

namespace mutoscope {

// The hidden channels are a video's largest tensor, so they are made for this many tokens at a time.
constexpr int64_t kFeedForwardTokens = 8192;

// `body` gets a function that cuts one slice out of a tensor [tokens, ...]. It uses `layers`.
template <typename Body>
void for_token_slices(int64_t tokens, const std::vector<const Linear*>& layers, const Body& body) {
  const int64_t slices = ceil_div(tokens, kFeedForwardTokens);
  std::vector<std::shared_ptr<const Packed>> held(slices > 1 ? layers.size() : 0);
  std::transform(layers.begin(), layers.begin() + std::ssize(held), held.begin(), std::mem_fn(&Linear::hold));
  for (int64_t i = 0; i < slices; ++i)
    body([=](const Tensor& all) { return all.slice(0, tokens * i / slices, tokens * (i + 1) / slices); });
}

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
    for_token_slices(x.size(0), {&first_, &second_}, [&](const auto& own) {
      const bool by_token = gate && gate.rank() == 2 && gate.size(0) == x.size(0);
      second_.add_to(own(stream), hidden(own(x)), by_token ? own(gate) : gate);
    });
  }

 private:
  Tensor hidden(const Tensor& x) const { return first_(x, {.activation = activation_}); }

  Linear first_;
  Activation activation_;
  Linear second_;
};

}  // namespace mutoscope
