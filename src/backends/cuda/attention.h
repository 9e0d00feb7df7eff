#pragma once

#include "backends/cuda/products.h"

namespace mutoscope::cuda {

// `x` is [heads, rows, width] on the device, or absent.
HeadRows head_rows_of(const Tensor& x);
// `x` is [rows, heads, width], as operations have it. The result is some of its heads, as [heads, rows, width].
Tensor by_head(const Tensor& x, Span heads);
RowOrder consecutive(int64_t rows);

// Attention runs on cuDNN, on our own kernels or on plain matmuls, whichever is the fastest that can take it.
class Attention {
 public:
  // These are some heads' keys and values, ready for any BlockAttention over them.
  struct Tiles {
    Path path;
    Tensor keys;  // This is absent if the plain kernel must run.
    Tensor values;
    Tensor facts;
    Tensor value_centre;
  };

  Attention(Device& device, const Kernels& kernels, const Products& products, Dnn& dnn, const Limits& limits,
            const Paths& paths)
      : device_(device), kernels_(kernels), products_(products), dnn_(dnn), limits_(limits), paths_(paths) {}

  bool gains_from_int8(const Tensor& q, const Tensor& k) const;
  void dense(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax, const Tensor& y) const;
  void received(const Tensor& q, int64_t group, const Tensor& k, float scale, const Tensor& y) const;

  // In int8 the job needs its key centre.
  Tiles tiles_for(const BlockAttention& job, bool in_int8) const;
  void run(const BlockAttention& job, const Tiles& tiles) const;

  // The result is `factor` times the mean of each run of `length` places, as f32 [heads, runs, width].
  Tensor pooled(const HeadRows& x, int64_t heads, int64_t width, const RowOrder& order, int length,
                float factor = 1) const;
  // The result is the mean of some thousands of evenly spaced rows of the job's keys or values, as f32 [heads, 1,
  // width].
  Tensor rough_mean(const BlockAttention& job, HeadRows x) const;
  // Heads go in batches that are nearly equal, and fit in the scratch memory if one head does.
  std::vector<Span> batches_of(int64_t heads, int64_t bytes_per_head) const;
  static int64_t tile_bytes_per_head(int64_t key_blocks, bool in_int8);

 private:
  std::optional<Path> tiled_path(DType dtype, int64_t width, bool in_int8) const;
  bool try_tiled(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax, const Tensor& y) const;
  bool try_cudnn(const Tensor& q, const Tensor& k, const Tensor& v, float scale, const Tensor& y) const;
  void by_matmuls(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax, const Tensor& y) const;

  Device& device_;
  const Kernels& kernels_;
  const Products& products_;
  Dnn& dnn_;
  Limits limits_;
  const Paths& paths_;
};

}  // namespace mutoscope::cuda
