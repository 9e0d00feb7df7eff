#include "layers/experts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "mutoscope/error.h"

namespace mutoscope {
namespace {

// This is the softmax without its divisor.
std::vector<float> exponentials(const Tensor& logits) {
  if (logits.is_placeholder()) return std::vector<float>(logits.count(), 1);
  if (!all_finite(logits)) throw RunError("the router of the experts gave NaN or infinity. The weights may be damaged");
  std::vector<float> values(logits.count());
  std::ranges::transform(logits.floats(), values.begin(), [largest = std::ranges::max(logits.floats())](float logit) {
    return std::exp(logit - largest);
  });
  return values;
}

}  // namespace

ExpertMatrices::ExpertMatrices(const Scope& experts, int64_t count, const char* name, const Share& in, const Share& out)
    : ops_(&experts.ops()), out_(out.count) {
  WeightSet& weights = experts.weights();
  Layout layout;
  for (int64_t expert = 0; expert < count; ++expert) {
    layout.push_back(Piece::shared((experts / expert / name / "weight").name(), out, in, expert * out.count));
    weights.claim(layout.back());
  }
  if (!weights.checkpoint().tensors.at(layout[0].name).is_quantized()) {
    stack_ = &weights.declare({layout, {count, out.count, in.count}, Declaration::Form::stack, ops_->type()});
    return;
  }
  for (Piece& piece : layout) {
    piece.destination = 0;
    quantized_.push_back(&weights.declare({.layout = {piece},
                                           .shape = {out.count, in.count},
                                           .form = Declaration::Form::matrix,
                                           .dtype = ops_->type(),
                                           .sensitive = true}));
  }
}

Tensor ExpertMatrices::operator()(const Tensor& x, Groups groups, const Epilogue& epilogue, DType dtype) const {
  Tensor y = ops_->empty({x.size(0), out_}, dtype);
  if (stack_ != nullptr) {
    ops_->grouped_linear(x, stack_->packed(), groups, epilogue, y);
    return y;
  }
  for (const Segment& group : groups) {
    const auto rows_of = [&group](const Tensor& all) { return all ? all.slice(0, group.start, group.stop) : all; };
    ops_->linear(rows_of(x), *quantized_[group.row]->matrix(),
                 {.activation = epilogue.activation, .gate = rows_of(epilogue.gate)}, rows_of(y));
  }
  return y;
}

MixtureOfExperts::MixtureOfExperts(const Scope& scope, int64_t width, const ExpertsShape& shape)
    : weights_(&scope.weights()),
      shape_(shape),
      hidden_(scope.channels(shape.hidden)),
      router_(scope / "gate", width, shape.count, {.bias = false, .sensitive = true}),
      gate_(scope / "experts", shape.count, "gate_proj", width, hidden_),
      up_(scope / "experts", shape.count, "up_proj", width, hidden_),
      down_(scope / "experts", shape.count, "down_proj", hidden_, width) {}

Tensor MixtureOfExperts::operator()(const Tensor& x) const {
  Ops& ops = weights_->ops();
  const std::vector<Route> routes = route(x);
  const int64_t rows = std::ssize(routes);
  const Tensor inputs = ops.empty({rows, x.size(1)}, ops.type());
  std::vector<Segment> groups;
  for (int64_t row = 0; row < rows; ++row) {
    if (groups.empty() || groups.back().row != routes[row].expert) groups.push_back({row, row, routes[row].expert});
    groups.back().stop += 1;
    ops.copy(x[routes[row].token], inputs[row]);
  }

  const Epilogue swiglu{.activation = Activation::silu, .gate = up_(inputs, groups, {}, ops.type())};
  const Tensor outputs = down_(gate_(inputs, groups, swiglu, ops.type()), groups, {}, DType::f32);

  const Tensor weights = ops.table(
      {rows, 1}, [&](std::span<float> values) { std::ranges::transform(routes, values.begin(), &Route::weight); });
  ops.multiply(outputs, weights, outputs);
  Tensor sum = ops.constant(x.shape(), 0);
  for (int64_t row = 0; row < rows; ++row) ops.add(sum[routes[row].token], outputs[row], sum[routes[row].token]);
  if (!hidden_.is_whole()) weights_->ranks().sum_over_shards(ops, sum);
  return sum;
}

std::vector<MixtureOfExperts::Route> MixtureOfExperts::route(const Tensor& x) const {
  const Tensor logits = weights_->ops().download(router_(x, {}, DType::f32));
  std::vector<Route> routes;
  std::vector<int64_t> order(shape_.count);
  const std::span<int64_t> chosen = std::span(order).first(shape_.chosen);
  for (int64_t token = 0; token < x.size(0); ++token) {
    const std::vector<float> odds = exponentials(logits[token]);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + shape_.chosen, {},
                              [&odds](int64_t expert) { return std::pair(-odds[expert], expert); });
    float total = 0;
    for (const int64_t expert : shape_.normalizes ? chosen : order) total += odds[expert];
    for (const int64_t expert : chosen) routes.push_back({expert, token, odds[expert] / total});
  }
  std::ranges::stable_sort(routes, {}, &Route::expert);
  return routes;
}

}  // namespace mutoscope
