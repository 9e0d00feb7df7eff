#include <algorithm>
#include <stdexcept>

#include "backends/backend.h"
#include "backends/select.h"
#include "core/text.h"
#include "platform/module.h"

// Backend's own version of each operation: it brings the inputs to the host, runs there, and takes the result back.
namespace mutoscope {
namespace {

// One operation of a back end, on its way through the host.
class HostCall {
 public:
  HostCall(Backend& device, Backend& host) : device_(device), host_(host) {}

  // An axis that is broadcast stays so, since an attention's bias would otherwise be as large as all of its scores.
  Tensor in(const Tensor& x) const {
    return !x || x.place() == Place::host ? x : device_.to_host(without_repeats(x)).broadcast(x.shape());
  }

  Norm in(const Norm& norm) const { return {norm.kind, norm.eps, in(norm.gain), in(norm.bias)}; }

  // A weight that lies on the device as a plain tensor is packed for the host at every call.
  const Packed& in(const Packed& weight, std::unique_ptr<Packed> (Backend::*pack)(const Tensor&, DType));

  // Calls `operation(host, result)`, and brings the result to `y`.
  template <typename Operation>
  void into(const Tensor& y, const Operation& operation) const {
    finish(y.place() == Place::host ? y : Tensor::empty(y.shape(), y.dtype()), y, operation);
  }

  template <typename Operation>
  void in_place(const Tensor& x, const Operation& operation) const {
    finish(in(x), x, operation);
  }

 private:
  template <typename Operation>
  void finish(const Tensor& result, const Tensor& y, const Operation& operation) const {
    operation(host_, result);
    if (y.place() != Place::host) device_.copy(device_.to_device(result), y);
  }

  Backend& device_;
  Backend& host_;
  std::vector<std::unique_ptr<Packed>> repacked_;
};

// A weight that the fallback has packed, and that stays on the host.
struct HostPacked final : Packed {
  explicit HostPacked(std::unique_ptr<Packed> packed)
      : Packed(packed->shape, packed->dtype), inner(std::move(packed)) {}

  std::unique_ptr<Packed> inner;
};

const Packed& HostCall::in(const Packed& weight, std::unique_ptr<Packed> (Backend::*pack)(const Tensor&, DType)) {
  if (const auto* own = dynamic_cast<const HostPacked*>(&weight)) return *own->inner;
  const auto* plain = dynamic_cast<const PackedTensor*>(&weight);
  if (plain == nullptr || plain->values.shape() != weight.shape)
    throw std::logic_error("the host can't read a weight in the back end's own layout");
  return *repacked_.emplace_back((host_.*pack)(in(plain->values), weight.dtype));
}

}  // namespace

Backend& Backend::fallback_for(const std::string& operation) {
  if (!fallback_) fallback_ = create_backend(has_module("cpu") && name() != "cpu" ? "cpu" : "reference", 0);
  if (std::ranges::count(missing_operations_, operation) == 0) {
    missing_operations_.push_back(operation);
    note(concat("the ", name(), " back end lacks ", operation, ", so that runs on the CPU, which is slow"));
  }
  fallback_calls_ += 1;
  fallback_->watch(fallback_stop_);
  return *fallback_;
}

std::unique_ptr<Packed> Backend::pack_matrix(const Tensor& host, DType dtype) {
  return std::make_unique<HostPacked>(
      fallback_for("linear").pack_matrix(host.place() == Place::host ? host : to_host(host), dtype));
}

std::unique_ptr<Packed> Backend::pack_filter(const Tensor& host, DType dtype) {
  return std::make_unique<HostPacked>(fallback_for("convolve").pack_filter(host, dtype));
}

void Backend::dequantize(const EncodedPart& part, const Tensor& y) {
  const HostCall call(*this, fallback_for("dequantize"));
  EncodedPart own = part;
  for (Tensor* tensor : own.tensors()) *tensor = call.in(*tensor);
  call.into(y, [&](Backend& host, const Tensor& result) { host.dequantize(own, result); });
}

void Backend::add(const Tensor& a, const Tensor& b, const Tensor& y) {
  const HostCall call(*this, fallback_for("add"));
  call.into(y, [&](Backend& host, const Tensor& result) { host.add(call.in(a), call.in(b), result); });
}

void Backend::multiply(const Tensor& a, const Tensor& b, const Tensor& y) {
  const HostCall call(*this, fallback_for("multiply"));
  call.into(y, [&](Backend& host, const Tensor& result) { host.multiply(call.in(a), call.in(b), result); });
}

void Backend::resample(const Tensor& x, const Resampling& options, const Tensor& y) {
  const HostCall call(*this, fallback_for("resample"));
  const Resampling own{call.in(options.taps), options.first, options.step};
  call.into(y, [&](Backend& host, const Tensor& result) { host.resample(call.in(x), own, result); });
}

void Backend::activate(const Tensor& x, Activation activation, const Tensor& y) {
  const HostCall call(*this, fallback_for("activate"));
  call.into(y, [&](Backend& host, const Tensor& result) { host.activate(call.in(x), activation, result); });
}

void Backend::linear(const Tensor& x, const Packed& matrix, const Epilogue& epilogue, const Tensor& y) {
  HostCall call(*this, fallback_for("linear"));
  Epilogue own{call.in(epilogue.bias), epilogue.activation, call.in(epilogue.gate), call.in(epilogue.residual)};
  for (const Term& term : epilogue.terms)
    own.terms.push_back({call.in(term.x), &call.in(*term.matrix, &Backend::pack_matrix)});
  const Packed& weight = call.in(matrix, &Backend::pack_matrix);
  call.into(y, [&](Backend& host, const Tensor& result) { host.linear(call.in(x), weight, own, result); });
}

void Backend::convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& options,
                       const Tensor& y) {
  HostCall call(*this, fallback_for("convolve"));
  std::vector<Tensor> inputs(frames.size());
  std::ranges::transform(frames, inputs.begin(), [&](const Tensor& frame) { return call.in(frame); });
  const Convolution own{call.in(options.bias), call.in(options.residual), options.padding};
  const Packed& weight = call.in(filter, &Backend::pack_filter);
  call.into(y, [&](Backend& host, const Tensor& result) { host.convolve(inputs, weight, own, result); });
}

void Backend::attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax, const Tensor& y) {
  const HostCall call(*this, fallback_for("attention"));
  Softmax own = softmax;
  own.bias = call.in(softmax.bias);
  call.into(
      y, [&](Backend& host, const Tensor& result) { host.attention(call.in(q), call.in(k), call.in(v), own, result); });
}

SparseTally Backend::sparse_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                                      const Sparsity& sparsity, const Tensor& y) {
  const HostCall call(*this, fallback_for("sparse_attention"));
  Softmax own = softmax;
  own.site->coarse_gate = call.in(softmax.site->coarse_gate);
  SparseTally tally;
  call.into(y, [&](Backend& host, const Tensor& result) {
    tally = host.sparse_attention(call.in(q), call.in(k), call.in(v), own, sparsity, result);
  });
  return tally;
}

void Backend::attention_received(const Tensor& q, int64_t group, const Tensor& k, float scale, const Tensor& y) {
  const HostCall call(*this, fallback_for("attention_received"));
  call.into(y, [&](Backend& host, const Tensor& result) {
    host.attention_received(call.in(q), group, call.in(k), scale, result);
  });
}

void Backend::normalize(const Tensor& x, const Norm& norm, Activation activation, const Tensor& y) {
  const HostCall call(*this, fallback_for("normalize"));
  call.into(
      y, [&](Backend& host, const Tensor& result) { host.normalize(call.in(x), call.in(norm), activation, result); });
}

void Backend::sum_squares(const Tensor& x, const Tensor& y) {
  const HostCall call(*this, fallback_for("sum_squares"));
  call.into(y, [&](Backend& host, const Tensor& result) { host.sum_squares(call.in(x), result); });
}

void Backend::norm_modulate(const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                            std::span<const Segment> segments, const Tensor& y) {
  const HostCall call(*this, fallback_for("norm_modulate"));
  call.into(y, [&](Backend& host, const Tensor& result) {
    host.norm_modulate(call.in(x), call.in(norm), call.in(shift), call.in(scale), segments, result);
  });
}

void Backend::scale_shift(const Tensor& x, const Tensor& scale, const Tensor& shift, const Tensor& y) {
  const HostCall call(*this, fallback_for("scale_shift"));
  call.into(y, [&](Backend& host, const Tensor& result) {
    host.scale_shift(call.in(x), call.in(scale), call.in(shift), result);
  });
}

void Backend::rms_rope(const Tensor& x, const RmsRope& options) {
  const HostCall call(*this, fallback_for("rms_rope"));
  RmsRope own = options;
  for (Tensor* tensor : {&own.gain, &own.rope, &own.sum_of_squares}) *tensor = call.in(*tensor);
  call.in_place(x, [&](Backend& host, const Tensor& values) { host.rms_rope(values, own); });
}

void Backend::split_rope(const Tensor& x, const SplitRope& options) {
  const HostCall call(*this, fallback_for("split_rope"));
  SplitRope own = options;
  for (AxisTable& table : own.tables) table = {call.in(table.cos), call.in(table.sin), table.axis};
  call.in_place(x, [&](Backend& host, const Tensor& values) { host.split_rope(values, own); });
}

}  // namespace mutoscope
