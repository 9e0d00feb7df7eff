#pragma once

#include "backends/cuda/kernels/elementwise.h"

// A norm's sums have a fixed order (docs/kernels.md), in which a lane takes every 32nd channel. So a row is loaded into
// its stage in whole vectors, summed from there, and written from there: memory is read once.
namespace mutoscope::cuda {

constexpr int kLanes = 32;

struct Stage {
  static constexpr int64_t floats_for(int64_t width) {
    // The 4 starts each row of a block on another bank of shared memory.
    return int64_t{2} * kLanes + (width + kLanes - 1) / kLanes * kLanes + 4;
  }

  MUTOSCOPE_INLINE explicit Stage(const Thread& thread)
      : first_lanes(thread.stage), second_lanes(thread.stage + kLanes), values(second_lanes + kLanes) {}

  float* first_lanes;
  float* second_lanes;
  float* values;
};

// `step` takes a lane's sum so far and its next value.
template <typename Step>
MUTOSCOPE_INLINE void sum_lanes(const Thread& thread, int width, float* lanes, const Step& step) {
  const float* values = Stage(thread).values;
  for (int lane = thread.index; lane < kLanes; lane += thread.count) {
    float sum = 0;
    MUTOSCOPE_UNROLL
    for (int column = lane; column < width; column += kLanes) sum = step(sum, values[column]);
    lanes[lane] = sum;
  }
}

// Adds the upper half to the lower, five times.
MUTOSCOPE_INLINE float folded(const float* lanes) {
  const auto quarter = [lanes](int index) {
    const int first = index * kVector;
    const auto* words = reinterpret_cast<const Words*>(lanes + first);
    const Words low = words[0];
    const Words high = words[1];
    return vector_of([&](int i) { return same_bits<float>(i < 4 ? low.words[i % 4] : high.words[i % 4]); });
  };
  const Vector v = (quarter(0) + quarter(2)) + (quarter(1) + quarter(3));
  return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
}

MUTOSCOPE_INLINE float inverse_rms(float sum_of_squares, int64_t count, float eps) {
  return 1 / sqrtf(sum_of_squares / static_cast<float>(count) + eps);
}

// `normalize`, and one segment of `norm_modulate`.
struct NormKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    using Layout = Block::Layout;
    block.each([&](const Thread& thread) {
      const Row input = Layout::input(x[thread.row]);
      thread.prefetch(input, width);
      thread.for_vectors(width, [&](Columns columns) {
        Layout::table(row_at(Stage(thread).values)).store(columns, input.load(columns));
      });
    });
    if (centers) {
      block.each([&](const Thread& thread) {
        sum_lanes(thread, width, Stage(thread).first_lanes, [](float sum, float value) { return sum + value; });
      });
    }
    block.each([&](const Thread& thread) {
      if (thread.index >= kLanes) return;
      sum_lanes(thread, width, Stage(thread).second_lanes,
                [mean = mean_of(thread)](float sum, float value) { return fmaf(value - mean, value - mean, sum); });
    });
    block.each([&](const Thread& thread) {
      const Stage stage(thread);
      const Vector mean = all(mean_of(thread));
      const float squares = folded(stage.second_lanes);
      const Vector factor = all(eps_after_root ? 1 / (sqrtf(squares / static_cast<float>(width)) + eps)
                                               : inverse_rms(squares, width, eps));
      const Row output = Layout::output(y[thread.row]);
      thread.for_vectors(width, [&](Columns columns) {
        Vector n = (Layout::table(row_at(stage.values)).load(columns) - mean) * factor;
        if (gain) n = n * Layout::table(gain).load(columns);
        if (bias) n = n + Layout::table(bias).load(columns);
        if (scale) {
          const DType type = output.dtype;
          n = modulated(rounded(n, type), rounded(Layout::table(scale).load(columns), type),
                        rounded(Layout::table(shift).load(columns), type), type);
        }
        output.store(columns, activated(n, activation));
      });
    });
  }

  MUTOSCOPE_INLINE float mean_of(const Thread& thread) const {
    return centers ? folded(Stage(thread).first_lanes) / static_cast<float>(width) : 0;
  }

  bool has_usual_layout() const {
    return width % kVector == 0 && x.first.dtype != DType::f16 && is_usual(x, x.first.dtype) &&
           is_usual(y, DType::bf16) && is_usual(gain, DType::f32) && is_usual(bias, DType::f32) &&
           is_usual(scale, DType::f32) && is_usual(shift, DType::f32);
  }

  Rows x;
  Rows y;
  int width;
  bool centers;  // a LayerNorm
  bool eps_after_root;
  float eps;
  Row gain;
  Row bias;
  Activation activation;
  Row scale;
  Row shift;
};

// y is one sum for each row. Its stage holds only the lanes.
struct SquaresKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    block.each([&](const Thread& thread) {
      const Row input = x[thread.row];
      for (int lane = thread.index; lane < kLanes; lane += thread.count) {
        float sum = 0;
        for (int column = lane; column < width; column += kLanes) sum = fmaf(input[column], input[column], sum);
        Stage(thread).first_lanes[lane] = sum;
      }
    });
    block.each([&](const Thread& thread) {
      thread.for_vectors(1, [&](Columns first) { y[thread.row].store(first, all(folded(Stage(thread).first_lanes))); });
    });
  }

  Rows x;
  Rows y;
  int width;
};

// y = softmax(scale * x + bias), for the attention that cuDNN doesn't take. Its stage holds only the lanes.
struct SoftmaxKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    block.each([&](const Thread& thread) {
      reduce(thread, Stage(thread).first_lanes, -INFINITY, [](float most, float score) { return fmaxf(most, score); });
    });
    block.each([&](const Thread& thread) {
      reduce(thread, Stage(thread).second_lanes, 0,
             [most = largest(thread)](float sum, float score) { return sum + expf(score - most); });
    });
    block.each([&](const Thread& thread) {
      const float most = largest(thread);
      const float total = folded(Stage(thread).second_lanes);
      const Row output = y[thread.row];
      thread.for_vectors(width, [&](Columns columns) {
        const Vector row = scores(thread.row, columns);
        output.store(columns, vector_of([&](int i) { return expf(row[i] - most) / total; }));
      });
    });
  }

  MUTOSCOPE_INLINE Vector scores(int64_t row, Columns columns) const {
    Vector best = x[row * group].load(columns);
    for (int member = 1; member < group; ++member) {
      const Vector other = x[row * group + member].load(columns);
      best = vector_of([&](int i) { return fmaxf(best[i], other[i]); });
    }
    const Row biases = bias[row];
    return biases ? best * all(scale) + biases.load(columns) : best * all(scale);
  }

  // Here a lane takes every 32nd vector.
  template <typename Step>
  MUTOSCOPE_INLINE void reduce(const Thread& thread, float* lanes, float start, const Step& step) const {
    for (int lane = thread.index; lane < kLanes; lane += thread.count) {
      float result = start;
      Thread{thread.row, lane, kLanes}.for_vectors(width, [&](Columns columns) {
        const Vector row = scores(thread.row, columns);
        MUTOSCOPE_UNROLL
        for (int i = 0; i < kVector; ++i) result = i < columns.count ? step(result, row[i]) : result;
      });
      lanes[lane] = result;
    }
  }

  MUTOSCOPE_INLINE static float largest(const Thread& thread) {
    float most = -INFINITY;
    for (int lane = 0; lane < kLanes; ++lane) most = fmaxf(most, Stage(thread).first_lanes[lane]);
    return most;
  }

  Rows x;
  Rows y;
  int width;
  float scale;
  Rows bias;
  int group;  // rows of x to a row of y, of which the largest counts
};

}  // namespace mutoscope::cuda
