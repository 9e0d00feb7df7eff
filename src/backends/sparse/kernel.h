#pragma once

#include <functional>
#include <memory>

#include "backends/sparse/blocks.h"

// A back end on the host supplies the arithmetic of block-sparse attention, and this folder supplies its choices.
namespace mutoscope::sparse {

// An Attended is the exact attention of at most kBlock queries over some blocks of keys.
struct Attended {
  Indexes queries;
  Indexes key_blocks;
  // `attend` sets these two. With the logarithm of the softmax's denominator, results over other keys can be merged in.
  Tensor outputs;                 // f32 [queries, dim]
  std::vector<float> log_totals;  // [queries]
};

// KeyBlocks hold one head's keys and values. Several threads may make either call at once.
class KeyBlocks {
 public:
  KeyBlocks() = default;
  KeyBlocks(const KeyBlocks&) = delete;
  KeyBlocks& operator=(const KeyBlocks&) = delete;
  virtual ~KeyBlocks() = default;

  // Every block is loaded before any query attends.
  virtual void load(int64_t block) = 0;
  // `q` is [all of the head's queries, dim].
  virtual void attend(const Tensor& q, std::span<Attended> work) const = 0;
};

// Except for `share_out`, each call runs on the calling thread, and several threads may make them at once.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  virtual int workers() const = 0;
  virtual void share_out(int64_t tasks, const std::function<void(int64_t task)>& body) const = 0;

  // The result is those rows of `x` [all rows, dim], as contiguous f32.
  virtual Tensor gather(const Tensor& x, Indexes rows) const = 0;
  // The reverse writes f32 `values` to those rows of `y`.
  virtual void scatter(const Tensor& values, Indexes rows, const Tensor& y) const = 0;
  // All three matrices are f32. `b` may have contiguous columns, and the other two have contiguous rows.
  virtual Tensor multiply(const Tensor& a, const Tensor& b) const = 0;
  // `k` and `v` are [keys, dim]. The blocks must outlive the result.
  virtual std::unique_ptr<KeyBlocks> hold(const Tensor& k, const Tensor& v, const Blocks& blocks) const = 0;
};

// A Head is one head's Q, K, V and result, each [rows, dim]. The coarse gate is optional.
struct Head {
  Tensor q;
  Tensor k;
  Tensor v;
  Tensor y;
  Tensor coarse_gate;
};

// `matrix` is f32, with contiguous rows.
inline std::span<float> row_of(const Tensor& matrix, int64_t row) {
  return {reinterpret_cast<float*>(matrix.data()) + row * matrix.stride(0), static_cast<size_t>(matrix.size(1))};
}

// `sum` += `factor` * `x`
void add_scaled(std::span<float> sum, float factor, std::span<const float> x);
float dot(std::span<const float> a, std::span<const float> b);
float squared_distance(std::span<const float> a, std::span<const float> b);
// `mean` becomes the mean of the rows of f32 `matrix`.
void take_mean(const Tensor& matrix, std::span<float> mean);

}  // namespace mutoscope::sparse
