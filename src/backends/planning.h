#pragma once

#include "backends/backend.h"
#include "backends/timing/workload.h"

namespace mutoscope {

// Computes nothing and counts the memory and the work that it is asked for. Running a model on it gives the model's
// plan, so there is no second set of formulas to keep in step with the code. It must outlive its tensors.
class PlanningBackend final : public Backend {
 public:
  // While a Loading lives, a planning back end counts its work as the loading of a weight that is stored in this type.
  // It has no effect on any other back end.
  class Loading {
   public:
    Loading(Backend& backend, DType stored_type);
    Loading(const Loading&) = delete;
    Loading& operator=(const Loading&) = delete;
    ~Loading();

   private:
    PlanningBackend* planning_;
  };

  // The result is null unless the back end only plans.
  static PlanningBackend* of(Backend& backend) { return dynamic_cast<PlanningBackend*>(&backend); }

  // `target` is the back end that the plan is for.
  explicit PlanningBackend(const Backend& target) : target_(target) {}

  int64_t live_bytes() const { return live_; }
  // The most that was held at once since the last call.
  int64_t take_peak_bytes();
  // These three give what has been counted since their last calls. The last is the bytes of the blocks that have run.
  Workload take_work() { return std::exchange(work_, {}); }
  Workload take_loading() { return std::exchange(loading_, {}); }
  double take_turn_bytes() { return std::exchange(turn_bytes_, 0); }
  // These two count what no operation shows.
  void count_bytes(Task::Kind kind, double bytes) { tally().add_bytes(kind, bytes); }
  void count_turn(int64_t block_bytes) { turn_bytes_ += static_cast<double>(block_bytes); }

  std::string name() const override { return "planning"; }
  std::string device() const override { return "none"; }
  bool skips_blocks() const override { return target_.skips_blocks(); }
  bool rounds_attention(const Tensor& q, const Tensor& k) const override { return target_.rounds_attention(q, k); }
  bool multiplies_blocks(DType type) const override { return target_.multiplies_blocks(type); }
  bool computes() const override { return false; }
  Place place() const override { return target_.place(); }

  Tensor allocate(Shape shape, DType dtype) override;
  Tensor upload(const Tensor& host, DType dtype) override;
  std::unique_ptr<Packed> pack_patched(std::span<const PatchedRows> parts, DType dtype) override;
  std::unique_ptr<Packed> pack_matrix(const Tensor& host, DType dtype) override;
  std::unique_ptr<Packed> adopt_matrix(const Tensor& matrix) override;
  std::unique_ptr<Packed> pack_eight_bit(const Tensor& matrix, DType format, DType dtype) override;
  std::unique_ptr<EightBitMatrix> pack_integers(std::span<const EncodedPart> parts, DType dtype) override;
  std::unique_ptr<Packed> pack_filter(const Tensor& host, DType dtype) override;

  void copy(const Tensor& x, const Tensor& y) override;
  void dequantize(const EncodedPart& part, const Tensor& y) override;
  void add(const Tensor& a, const Tensor& b, const Tensor& y) override;
  void multiply(const Tensor& a, const Tensor& b, const Tensor& y) override { add(a, b, y); }
  void resample(const Tensor& x, const Resampling& options, const Tensor& y) override;
  void activate(const Tensor& x, Activation, const Tensor& y) override { count_rows(Task::Kind::activate, x, y); }
  void linear(const Tensor& x, const Packed& matrix, const Epilogue& epilogue, const Tensor& y) override;
  void convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& options,
                const Tensor& y) override;
  void attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax, const Tensor& y) override;
  SparseTally sparse_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                               const Sparsity& sparsity, const Tensor& y) override;
  void attention_received(const Tensor& q, int64_t group, const Tensor& k, float scale, const Tensor& y) override;
  void normalize(const Tensor& x, const Norm&, Activation, const Tensor& y) override { count_norm(x, y); }
  void sum_squares(const Tensor& x, const Tensor&) override { count_rows(Task::Kind::copy, x, x); }
  void norm_modulate(const Tensor& x, const Norm&, const Tensor&, const Tensor&, std::span<const Segment>,
                     const Tensor& y) override {
    count_norm(x, y);
  }
  void scale_shift(const Tensor& x, const Tensor&, const Tensor&, const Tensor& y) override { copy(x, y); }
  void rms_rope(const Tensor& x, const RmsRope&) override { count_norm(x, x); }
  void split_rope(const Tensor& x, const SplitRope&) override { count_norm(x, x); }

 private:
  Workload& tally() { return stored_type_ ? loading_ : work_; }
  // A weight's placeholder is f32, whatever its file holds.
  DType source_type(const Tensor& host) const;
  void count_rows(Task::Kind kind, const Tensor& x, const Tensor& y);
  void count_norm(const Tensor& x, const Tensor& y) { count_rows(Task::Kind::normalize, x, y); }
  void count_attention(const Tensor& q, const Tensor& k, const Softmax& softmax, double density);

  const Backend& target_;
  int64_t live_ = 0;
  int64_t peak_ = 0;
  Workload work_;
  Workload loading_;
  double turn_bytes_ = 0;
  std::optional<DType> stored_type_;  // This is set while a weight loads.
};

}  // namespace mutoscope
