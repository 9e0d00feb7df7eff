#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "backends/backend.h"

namespace mutoscope {

// The operations that models are written in. Each checks its arguments, throwing std::invalid_argument, and runs on the
// back end. Tensors may have any strides, but all except `copy`, `add` and `multiply` need contiguous channels (the
// last axis). Sums are f32 whatever the tensors hold.
class Ops {
 public:
  struct Tally {
    int64_t calls = 0;
    int64_t fallback_calls = 0;  // Of those, the host ran this many in the back end's place.
    double seconds = 0;
    double flops = 0;    // of matmuls alone
    double traffic = 0;  // bytes sent to other ranks
  };

  // `type` is that of the large matmuls' operands. With an 8-bit format, the largest round them to that.
  Ops(std::unique_ptr<Backend> backend, DType type, std::optional<DType> eight_bit = {})
      : backend_(std::move(backend)), type_(type), eight_bit_(eight_bit) {}

  Backend& backend() const { return *backend_; }
  DType type() const { return type_; }
  std::optional<DType> eight_bit() const { return eight_bit_; }
  // As --type has it.
  std::string type_name() const;
  // The type that an operation of the tallies multiplies in.
  DType type_of(std::string_view operation) const;
  // Once a stop is requested, operations throw Cancelled.
  void watch(const std::stop_token& stop);
  void check_for_stop() const;
  const std::stop_token& stop() const { return stop_; }
  // The denoising loop says which step it is at, counting from 0.
  void begin_step(int64_t step) { step_ = step; }
  // `self_attention` follows this from now on.
  void use_sparsity(const Sparsity& sparsity) { sparsity_ = sparsity; }
  const Sparsity& sparsity() const { return sparsity_; }
  // The result is what the video's self-attention has reached since the last call.
  SparseTally take_sparse_tally() { return std::exchange(sparse_tally_, {}); }

  // The work done since the last call, by operation. It waits for that work.
  std::map<std::string, Tally> take_tallies();

  // Runs an exchange with other ranks as one more operation.
  void exchange(double bytes_sent, const std::function<void()>& operation);

  Tensor empty(Shape shape, DType dtype) const { return backend_->allocate(std::move(shape), dtype); }
  Tensor upload(const Tensor& host, DType dtype = DType::f32) const { return backend_->upload(host, dtype); }
  // Uploads f32 values that `fill` computes. A run that only plans never calls it.
  Tensor table(Shape shape, const std::function<void(std::span<float>)>& fill) const;
  Tensor constant(Shape shape, float value) const;
  // f32 and contiguous. It waits for the device, so a step does it only at its end.
  Tensor download(const Tensor& x) const;

  // Converts the type if need be.
  void copy(const Tensor& x, const Tensor& y);
  void clear(const Tensor& y);
  Tensor contiguous(const Tensor& x, DType dtype);
  // Contiguous and of the large matmuls' type. It is `x` itself if that will do.
  Tensor operand(const Tensor& x) { return x.dtype() == type_ && x.is_contiguous() ? x : contiguous(x, type_); }
  // Into y [rows, columns]. The part is quantised, and on the device.
  void dequantize(const EncodedPart& part, const Tensor& y);
  // A matrix [all the parts' rows, columns] of their own integers, for inputs of `dtype`. They are rotated alike.
  std::unique_ptr<Packed> pack_integers(std::span<const EncodedPart> parts, int64_t columns, DType dtype);
  // `b` is broadcast. `y` may be `a`.
  void add(const Tensor& a, const Tensor& b, const Tensor& y);
  Tensor add(const Tensor& a, const Tensor& b);
  void multiply(const Tensor& a, const Tensor& b, const Tensor& y);
  Tensor multiply(const Tensor& a, const Tensor& b);
  // x [samples, channels] to [samples / step * phases, channels].
  Tensor resample(const Tensor& x, const Resampling& options);
  Tensor activate(const Tensor& x, Activation activation);

  // x [tokens, in], of the type of matrix [out, in], to y [tokens, out].
  void linear(const Tensor& x, const Packed& matrix, Epilogue epilogue, const Tensor& y);
  // The same with a `stack` [matrices, out, in]. The groups cover the tokens in order, and the epilogue has only an
  // activation and a gate.
  void grouped_linear(const Tensor& x, const Packed& stack, Groups groups, const Epilogue& epilogue, const Tensor& y);
  // One frame of a convolution that is causal in time, as f32 [height', width', out]. `filter` is [out, in, taps, rows,
  // columns]. `frames` are the latest inputs, oldest first, each contiguous [height, width, in] in the filter's type.
  // There may be fewer than taps: the earlier ones are zero, and cost nothing.
  Tensor convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& options);
  // q [queries, heads, dim], k and v [keys, heads, dim], to [queries, heads, dim], all of one type.
  Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, Softmax softmax);
  // Every video transformer's tokens attend to each other through this, densely or as `use_sparsity` says. The
  // arguments are those of an AttentionSite. The keys end with the queries' own tokens, and may start with those of
  // earlier chunks.
  Tensor self_attention(const Tensor& q, const Tensor& k, const Tensor& v, Shape grid, int64_t layer,
                        std::vector<Conditioning> conditioning = {}, Tensor coarse_gate = {});

  // Each key's attention weight, summed over the queries, as f32 [heads, keys]. q is [queries * group, heads, dim], and
  // a query's score is the largest among its group of rows.
  Tensor attention_received(const Tensor& q, int64_t group, const Tensor& k, float scale);
  // Over the last axis.
  Tensor normalize(const Tensor& x, const Norm& norm, DType dtype, Activation activation = Activation::none);
  // x [batch, tokens, width] to f32 [batch, tokens], summed as `rms_rope` would.
  Tensor sum_squares(const Tensor& x);

  // See docs/kernels.md for these four.
  // x [tokens, width]; shift and scale [rows, width].
  Tensor norm_modulate(const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                       std::vector<Segment> segments, DType dtype);
  // With one shift and scale [width] for all tokens.
  Tensor norm_modulate(const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale, DType dtype) {
    return norm_modulate(x, norm, shift.unsqueeze(0), scale.unsqueeze(0), {{0, x.size(0), 0}}, dtype);
  }
  // x [batch, tokens, width]; scale and shift [batch, rows, width], where rows divides tokens.
  Tensor scale_shift(const Tensor& x, const Tensor& scale, const Tensor& shift, bool in_place);
  // In place on x [batch, tokens, heads, dim].
  void rms_rope(const Tensor& x, RmsRope options);
  // In place on x [batch, tokens, heads, dim].
  void split_rope(const Tensor& x, const SplitRope& options);

 private:
  Softmax checked(const Tensor& q, const Tensor& k, const Tensor& v, Softmax softmax) const;
  bool runs_sparsely(const AttentionSite& site, int64_t keys);
  Tensor between_zeros(const Tensor& x, int64_t skipped, int64_t width);
  void run(const char* name, const Tensor& result, double flops, const std::function<void()>& operation);

  std::unique_ptr<Backend> backend_;
  DType type_;
  std::optional<DType> eight_bit_;
  Tensor zero_;  // on the device, once it is needed
  std::stop_token stop_;
  int64_t step_ = 0;
  Sparsity sparsity_;
  SparseTally sparse_tally_;
  std::map<std::string, Tally> tallies_;
};

}  // namespace mutoscope
