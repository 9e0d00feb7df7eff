#include "backends/reference/block_kernel.h"

#include <cmath>

#include "core/stop.h"

namespace mutoscope::reference {
namespace {

using sparse::Indexes;

double dot_product(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
  return sum;
}

class PlainKeyBlocks final : public sparse::KeyBlocks {
 public:
  PlainKeyBlocks(const Tensor& k, const Tensor& v, const sparse::Blocks& blocks, float scale)
      : keys_(convert(k, DType::f32)), values_(convert(v, DType::f32)), blocks_(blocks), scale_(scale) {}

  void load(int64_t /*block*/) override {}

  void attend(const Tensor& q, std::span<sparse::Attended> work) const override {
    for (auto& [queries, key_blocks, outputs, log_totals] : work) {
      std::vector<int32_t> keys;
      for (const int32_t block : key_blocks) keys.insert(keys.end(), blocks_[block].begin(), blocks_[block].end());
      outputs = Tensor::empty({std::ssize(queries), q.size(1)});
      for (int64_t i = 0; i < std::ssize(queries); ++i)
        log_totals.push_back(attend_one(convert(q[queries[i]], DType::f32).floats(), keys, sparse::row_of(outputs, i)));
    }
  }

 private:
  // The result is the log of the softmax's denominator.
  float attend_one(std::span<const float> query, Indexes keys, std::span<float> output) const {
    std::vector<double> scores;
    for (const int32_t key : keys) scores.push_back(scale_ * dot_product(query, sparse::row_of(keys_, key)));
    const double largest = std::ranges::max(scores);
    double total = 0;
    std::vector<double> sum(output.size());
    for (size_t i = 0; i < keys.size(); ++i) {
      const double weight = std::exp(scores[i] - largest);
      const std::span<const float> value = sparse::row_of(values_, keys[i]);
      total += weight;
      for (size_t channel = 0; channel < sum.size(); ++channel) sum[channel] += weight * value[channel];
    }
    for (size_t channel = 0; channel < sum.size(); ++channel)
      output[channel] = static_cast<float>(sum[channel] / total);
    return static_cast<float>(largest + std::log(total));
  }

  Tensor keys_;
  Tensor values_;
  const sparse::Blocks& blocks_;
  float scale_;
};

class PlainKernel final : public sparse::Kernel {
 public:
  PlainKernel(float scale, std::stop_token stop) : scale_(scale), stop_(std::move(stop)) {}

  int workers() const override { return 1; }

  void share_out(int64_t tasks, const std::function<void(int64_t)>& body) const override {
    for (int64_t task = 0; task < tasks; ++task) {
      throw_if_stopped(stop_);
      body(task);
    }
  }

  Tensor gather(const Tensor& x, Indexes rows) const override {
    Tensor values = Tensor::empty({std::ssize(rows), x.size(1)});
    for (int64_t i = 0; i < std::ssize(rows); ++i) copy_elements(x[rows[i]], values[i]);
    return values;
  }

  void scatter(const Tensor& values, Indexes rows, const Tensor& y) const override {
    for (int64_t i = 0; i < std::ssize(rows); ++i) copy_elements(values[i], y[rows[i]]);
  }

  Tensor multiply(const Tensor& a, const Tensor& b) const override {
    const Tensor columns = convert(b.permute({1, 0}), DType::f32);
    Tensor c = Tensor::empty({a.size(0), b.size(1)});
    for (int64_t i = 0; i < a.size(0); ++i) {
      for (int64_t j = 0; j < b.size(1); ++j)
        sparse::row_of(c, i)[j] = static_cast<float>(dot_product(sparse::row_of(a, i), sparse::row_of(columns, j)));
    }
    return c;
  }

  std::unique_ptr<sparse::KeyBlocks> hold(const Tensor& k, const Tensor& v,
                                          const sparse::Blocks& blocks) const override {
    return std::make_unique<PlainKeyBlocks>(k, v, blocks, scale_);
  }

 private:
  float scale_;
  std::stop_token stop_;
};

}  // namespace

std::unique_ptr<sparse::Kernel> create_block_kernel(float scale, std::stop_token stop) {
  return std::make_unique<PlainKernel>(scale, std::move(stop));
}

}  // namespace mutoscope::reference
