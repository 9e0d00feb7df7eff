#pragma once

#include "backends/activation.h"
#include "backends/cuda/kernels/grid.h"

namespace mutoscope::cuda {

// As on the CPU. sinf would need local memory for the largest angles.
MUTOSCOPE_INLINE float sine_squared(float x) {
  const float turns = rintf(x * 0.318309886F);
  x = fmaf(turns, -9.67653589793e-4F, fmaf(turns, -3.140625F, x));
  float series = 1;
  MUTOSCOPE_UNROLL
  for (int n = 10; n > 0; n -= 2) series = fmaf(x * x * (-1 / static_cast<float>(n * (n + 1))), series, 1);
  return x * series * x * series;
}

MUTOSCOPE_INLINE Vector activated(const Vector& x, Activation activation) {
  if (activation == Activation::none) return x;
  if (activation == Activation::relu) return vector_of([&](int i) { return x[i] < 0 ? 0 : x[i]; });
  if (activation == Activation::sine_squared) return vector_of([&](int i) { return sine_squared(x[i]); });
  if (activation == Activation::gelu_erf)
    return vector_of([&](int i) { return x[i] * (1 + erff(x[i] * 0.707106781F)) / 2; });
  if (activation == Activation::tanh) return vector_of([&](int i) { return tanhf(x[i]); });
  // The others are something times sigmoid(u), since (1 + tanh(v)) / 2 is sigmoid(2v).
  const Vector u = activation == Activation::gelu_tanh ? all(1.5957691216F) * (x + all(0.044715F) * x * x * x) : x;
  return vector_of([&](int i) { return (activation == Activation::twice_sigmoid ? 2 : x[i]) / (1 + expf(-u[i])); });
}

// Storing the result makes the last rounding.
MUTOSCOPE_INLINE Vector modulated(const Vector& n, const Vector& scale, const Vector& shift, DType dtype) {
  return rounded(n * rounded(all(1) + scale, dtype), dtype) + shift;
}

// y = residual + gate * activation(x + bias). Each operand is optional, so it also copies, adds and clears.
struct CombineKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    block.each([&](const Thread& thread) { combine(thread, [](Columns, const Vector& value) { return value; }); });
  }

  // `start` gives what takes the place of a vector of x.
  template <typename Start>
  MUTOSCOPE_INLINE void combine(const Thread& thread, const Start& start) const {
    const Row input = x[thread.row];
    const Row gates = gate[thread.row];
    const Row residuals = residual[thread.row];
    const Row output = y[thread.row];
    thread.prefetch(input, width);
    thread.prefetch(residuals, width);
    thread.for_vectors(width, [&](Columns columns) {
      Vector value = start(columns, input ? input.load(columns) : all(0));
      if (bias) value = value + bias.load(columns);
      value = activated(value, activation);
      if (gates) value = value * gates.load(columns);
      if (residuals) value = value + residuals.load(columns);
      output.store(columns, value);
    });
  }

  Rows x;
  Rows y;
  int width;
  Row bias;
  Activation activation;
  Rows gate;
  Rows residual;
};

struct ScaleShiftKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    using Layout = Block::Layout;
    block.each([&](const Thread& thread) {
      const Row input = Layout::input(x[thread.row]);
      const Row scales = Layout::table(scale[thread.row]);
      const Row shifts = Layout::table(shift[thread.row]);
      const Row output = Layout::output(y[thread.row]);
      thread.prefetch(input, width);
      thread.for_vectors(width, [&](Columns columns) {
        const auto entries = [&](const Row& table) {
          const bool as_it_is = table.dtype == DType::f32 || table.dtype == output.dtype;
          return rounded(table.load(columns), as_it_is ? DType::f32 : output.dtype);
        };
        output.store(columns, modulated(input.load(columns), entries(scales), entries(shifts), output.dtype));
      });
    });
  }

  bool has_usual_layout() const {
    return width % kVector == 0 && is_usual(x, DType::bf16) && is_usual(y, DType::bf16) &&
           is_usual(scale, DType::f32) && is_usual(shift, DType::f32);
  }

  Rows x;
  Rows y;
  int width;
  Rows scale;  // one for each of x's
  Rows shift;
};

struct ResampleKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    block.each([&](const Thread& thread) {
      const Row own_taps = taps[thread.row % phases];
      const int64_t start = thread.row / phases * step + first;
      thread.for_vectors(width, [&](Columns columns) {
        Vector sum = all(0);
        for (int j = 0; j < count; ++j) {
          const int64_t at = start + j < 0 ? 0 : start + j;
          sum = sum + all(own_taps[j]) * x[at < samples ? at : samples - 1].load(columns);
        }
        y[thread.row].store(columns, sum);
      });
    });
  }

  Rows x;
  Rows y;
  int width;
  int64_t samples;  // of x
  Rows taps;
  int64_t phases;
  int count;
  int64_t first;
  int64_t step;
};

// y = addend + x * transpose(matrix), a thread to an output: the last resort, for a matmul that cuBLASLt refuses.
struct ProductKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    block.each([&](const Thread& thread) {
      const Row input = x[thread.row];
      const Row addends = addend[thread.row];
      for (int column = thread.index; column < width; column += thread.count) {
        const Row weights = matrix[thread.row / rows_per_matrix * width + column];
        float sum = 0;
        for (int i = 0; i < depth; ++i) sum = fmaf(input[i], weights[i], sum);
        y[thread.row].store({column, 1}, all(addends ? sum + addends[column] : sum));
      }
    });
  }

  Rows x;
  Rows y;
  int width;
  int depth;
  int64_t rows_per_matrix;  // of the batch
  Rows matrix;
  Rows addend;
};

}  // namespace mutoscope::cuda
