#pragma once

#include "backends/backend.h"

namespace mutoscope {

// Computes nothing and counts the memory that it is asked for. Running a model on it gives the model's plan, so there
// is no second set of formulas to keep in step with the code. It must outlive its tensors.
class PlanningBackend final : public Backend {
 public:
  // `target` is the back end that the plan is for.
  explicit PlanningBackend(const Backend& target) : target_(target) {}

  int64_t live_bytes() const { return live_; }
  // The most that was held at once since the last call.
  int64_t take_peak_bytes();

  std::string name() const override { return "planning"; }
  std::string device() const override { return "none"; }
  bool skips_blocks() const override { return target_.skips_blocks(); }
  bool computes() const override { return false; }
  Place place() const override { return target_.place(); }

  Tensor allocate(Shape shape, DType dtype) override;
  std::unique_ptr<Packed> pack_matrix(const Tensor& host, DType dtype) override;
  std::unique_ptr<Packed> adopt_matrix(const Tensor& matrix) override;
  std::unique_ptr<Packed> pack_eight_bit(const Tensor& matrix, DType format, DType dtype) override;
  std::unique_ptr<EightBitMatrix> pack_integers(std::span<const EncodedPart> parts, DType dtype) override;
  std::unique_ptr<Packed> pack_filter(const Tensor& host, DType dtype) override;

  void copy(const Tensor&, const Tensor&) override {}
  void dequantize(const EncodedPart&, const Tensor&) override {}
  void add(const Tensor&, const Tensor&, const Tensor&) override {}
  void multiply(const Tensor&, const Tensor&, const Tensor&) override {}
  void resample(const Tensor&, const Resampling&, const Tensor&) override {}
  void activate(const Tensor&, Activation, const Tensor&) override {}
  void linear(const Tensor& x, const Packed& matrix, const Epilogue& epilogue, const Tensor& y) override;
  void convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& options,
                const Tensor& y) override;
  void attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax, const Tensor& y) override;
  SparseTally sparse_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                               const Sparsity& sparsity, const Tensor& y) override;
  void attention_received(const Tensor& q, int64_t group, const Tensor& k, float scale, const Tensor& y) override;
  void normalize(const Tensor&, const Norm&, Activation, const Tensor&) override {}
  void sum_squares(const Tensor&, const Tensor&) override {}
  void norm_modulate(const Tensor&, const Norm&, const Tensor&, const Tensor&, std::span<const Segment>,
                     const Tensor&) override {}
  void scale_shift(const Tensor&, const Tensor&, const Tensor&, const Tensor&) override {}
  void rms_rope(const Tensor&, const RmsRope&) override {}
  void split_rope(const Tensor&, const SplitRope&) override {}

 private:
  const Backend& target_;
  int64_t live_ = 0;
  int64_t peak_ = 0;
};

}  // namespace mutoscope
