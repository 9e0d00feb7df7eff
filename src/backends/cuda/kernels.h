#pragma once

#include "backends/backend.h"
#include "backends/cuda/launch.h"
#include "backends/cuda/limits.h"
#include "backends/cuda/paths.h"
#include "backends/cuda/runtime.h"
#include "backends/eight_bit.h"
#include "backends/tuner.h"

namespace mutoscope::cuda {

// What the sums [rows, columns] of a matmul in 8 bits are multiplied by. Both are f32, contiguous and aligned.
struct Scales {
  Tensor columns;
  Tensor rows;
};

// Kernels count the columns of a row, and the rows of a head, in 32 bits.
int narrow_size(int64_t size);

template <typename Element>
Element* data_of(const Tensor& x) {
  return reinterpret_cast<Element*>(x.data());
}

// Launches our own kernels: it turns tensors into their arguments, and chooses the grid.
class Kernels {
 public:
  Kernels(Device& device, const Limits& limits, const Paths& paths, std::string cache_folder)
      : device_(device), limits_(limits), paths_(paths), tuner_(std::move(cache_folder), device.description()) {}

  // About this many threads share each row, and exactly so many if that is a power of 2 within a block.
  void run(const Kernel& kernel, int64_t rows, int64_t threads, int64_t stage_floats = 0) const;
  // The same for a kernel whose rows each need a block to themselves.
  void run_alone(const Kernel& kernel, int64_t rows, int64_t threads, int64_t stage_floats) const;

  // y = residual + gate * activation(x + bias), with an absent x as zero. The epilogue has no terms.
  void combine(const Tensor& x, const Epilogue& epilogue, const Tensor& y) const;
  // The same with the scaled sums added to x. They are contiguous, with y's columns padded to whole vectors.
  void combine(const Tensor& sums, const Scales& scales, const Tensor& x, const Epilogue& epilogue,
               const Tensor& y) const;
  void copy(const Tensor& x, const Tensor& y) const;
  void clear(const Tensor& y) const { combine({}, {}, y); }
  Tensor contiguous(const Tensor& x, DType dtype) const;
  // x [batch, rows, depth] and matrix [batch, columns, depth], of any strides.
  void product(const Tensor& x, const Tensor& matrix, const Tensor& addend, const Tensor& y) const;
  // x [rows, width] to contiguous y [rows, the width in whole blocks], in y's format, and f32 scales [rows].
  void round(const Tensor& x, eight_bit::Side side, const Tensor& y, const Tensor& scales) const;
  // The same for tokens that meet a file's own integers.
  void round_for_stored(const Tensor& x, int64_t rotation, const Tensor& y, const Tensor& scales) const;
  // A part's int8 values, to contiguous y [rows, its codes in whole blocks].
  void write_integers(const EncodedPart& part, const Tensor& y) const;
  void dequantize(const EncodedPart& part, const Tensor& y) const;
  void resample(const Tensor& x, const Resampling& options, const Tensor& y) const;
  // With several rows of scores to each of y, the largest counts.
  void softmax(const Tensor& scores, const Softmax& softmax, const Tensor& y) const;
  void sum_squares(const Tensor& x, const Tensor& y) const;

  void normalize(const Tensor& x, const Norm& norm, Activation activation, const Tensor& y);
  void norm_modulate(const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                     std::span<const Segment> segments, const Tensor& y);
  void scale_shift(const Tensor& x, const Tensor& scale, const Tensor& shift, const Tensor& y);
  void rms_rope(const Tensor& x, const RmsRope& options);
  void split_rope(const Tensor& x, const SplitRope& options);

 private:
  struct Work {
    int64_t rows;
    int64_t vectors;  // in a row
    int64_t stage_floats = 0;
    int64_t most_rows_per_block = kMostThreads;
  };

  Grid grid_for(const Work& work, int64_t vectors_per_thread) const;
  Grid rounding_grid(const Tensor& y) const;
  void run(const Kernel& kernel, Grid grid) const;
  // Sets the kernel's x and y.
  template <typename Body>
  void run_tuned(const char* name, Body kernel, const Work& work, const Tensor& x, const Tensor& y);

  Device& device_;
  Limits limits_;
  const Paths& paths_;
  Tuner tuner_;
};

}  // namespace mutoscope::cuda
