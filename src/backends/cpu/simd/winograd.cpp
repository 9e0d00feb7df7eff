// Winograd's transforms, each applied to columns and then to rows. A vector holds channels.
#include "backends/cpu/simd/winograd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mutoscope::simd::HWY_NAMESPACE {
namespace {

// The points are 0, a, -a, b, -b and infinity. These magnify rounding errors a quarter as much as the usual 1 and 2
// do, and their products are exact.
constexpr float kA = 0.6875F;
constexpr float kB = 1.5F;
constexpr float kA2 = kA * kA;
constexpr float kB2 = kB * kB;

using Line = std::array<Vector, kPatchSide>;

// factor * x + y
HWY_INLINE Vector scaled_sum(float factor, Vector x, Vector y) { return hn::MulAdd(splat(factor), x, y); }

// The line of vectors `at(0)` to `at(5)`.
template <typename At>
HWY_INLINE Line line_of(At at) {
  return {at(0), at(1), at(2), at(3), at(4), at(5)};
}

HWY_INLINE void store_line(const Line& line, float* first, int64_t stride) {
#pragma GCC unroll 6
  for (int64_t i = 0; i < kPatchSide; ++i) Whole{i * stride}.store(line[i], first);
}

// A point's weights are the coefficients of the polynomial whose roots are the other finite points.
HWY_INLINE Line pixels_to_points(const Line& x) {
  const Vector even_a = scaled_sum(-kB2, x[2], x[4]);
  const Vector odd_a = scaled_sum(-kB2, x[1], x[3]);
  const Vector even_b = scaled_sum(-kA2, x[2], x[4]);
  const Vector odd_b = scaled_sum(-kA2, x[1], x[3]);
  return {scaled_sum(-kA2, scaled_sum(-kB2, x[0], x[2]), even_a),
          scaled_sum(kA, odd_a, even_a),
          scaled_sum(-kA, odd_a, even_a),
          scaled_sum(kB, odd_b, even_b),
          scaled_sum(-kB, odd_b, even_b),
          scaled_sum(-kA2, odd_a, scaled_sum(-kB2, x[3], x[5]))};
}

// The values of the polynomial whose coefficients are `tap(0)` to `tap(Side - 1)`.
template <int Side, typename Tap>
HWY_INLINE Line taps_to_points(Tap tap) {
  const Vector first = tap(0);
  const Vector odd = tap(1);
  const Vector last = tap(Side - 1);
  const Vector even_a = Side == 3 ? scaled_sum(kA2, last, first) : first;
  const Vector even_b = Side == 3 ? scaled_sum(kB2, last, first) : first;
  return {first,
          scaled_sum(kA, odd, even_a),
          scaled_sum(-kA, odd, even_a),
          scaled_sum(kB, odd, even_b),
          scaled_sum(-kB, odd, even_b),
          last};
}

// The first `count` of the line, 4 or 5, are pixels. Lagrange's divisors are applied here, once for all channels.
HWY_INLINE Line points_to_pixels(const Line& x, int64_t count) {
  const Vector scale_a = splat(1 / (2 * kA2 * (kA2 - kB2)));
  const Vector scale_b = splat(1 / (2 * kB2 * (kB2 - kA2)));
  const Vector even_a = hn::Mul(hn::Add(x[1], x[2]), scale_a);
  const Vector odd_a = hn::Mul(hn::Sub(x[1], x[2]), scale_a);
  const Vector even_b = hn::Mul(hn::Add(x[3], x[4]), scale_b);
  const Vector odd_b = hn::Mul(hn::Sub(x[3], x[4]), scale_b);
  const Vector zero = splat(0);
  return {scaled_sum(1 / (kA2 * kB2), x[0], hn::Add(even_a, even_b)),
          scaled_sum(kA, odd_a, hn::Mul(splat(kB), odd_b)),
          scaled_sum(kA2, even_a, hn::Mul(splat(kB2), even_b)),
          scaled_sum(kA2 * kA, odd_a, scaled_sum(kB2 * kB, odd_b, count == 4 ? x[5] : zero)),
          scaled_sum(kA2 * kA2, even_a, scaled_sum(kB2 * kB2, even_b, x[5])),
          zero};
}

// [6, 6, channels] between a transform's two passes. The spacing spreads it over the cache's sets.
constexpr int64_t kHalfwayStride = kMostPatchChannels + kChannelGroup;
using Halfway = std::array<float, kPatchPoints * kHalfwayStride>;

template <typename T>
void transform_patches_of(const Tensor& frame, const PatchGrid& grid, Range patches, const Tensor& points) {
  const int64_t channels = frame.size(2);
  const int64_t point_stride = points.stride(0);
  const std::array<T, kMostPatchChannels> zeros{};
  const auto pixel = [&, start = reinterpret_cast<const T*>(frame.data()), height = frame.size(0),
                      width = frame.size(1), row_stride = frame.stride(0),
                      stride = frame.stride(1)](int64_t row, int64_t column) {
    const bool inside = row >= 0 && row < height && column >= 0 && column < width;
    return inside ? start + row * row_stride + column * stride : zeros.data();
  };
  HWY_ALIGN Halfway halfway;
  auto* target = reinterpret_cast<float*>(points.data());
  for (int64_t patch = patches.begin; patch < patches.end; ++patch, target += points.stride(1)) {
    const int64_t top = grid.top(patch) - grid.padding;
    const int64_t left = grid.left(patch) - grid.padding;
    for (int64_t column = 0; column < kPatchSide; ++column) {
      std::array<const T*, kPatchSide> pixels{};
      for (int64_t row = 0; row < kPatchSide; ++row) {
        pixels[row] = pixel(top + row, left + column);
        prefetch(pixel(top + row, left + column + kPatchSide), channels);
      }
      for (int64_t i = 0; i < channels; i += kLanes) {
        const Line line = line_of([&](int64_t row) HWY_ATTR { return Whole{i}.load(pixels[row]); });
        store_line(pixels_to_points(line), &halfway[column * kHalfwayStride + i], kPatchSide * kHalfwayStride);
      }
    }
    for (int64_t row = 0; row < kPatchSide; ++row) {
      const float* source = &halfway[row * kPatchSide * kHalfwayStride];
      for (int64_t i = 0; i < channels; i += kLanes) {
        const Line line =
            line_of([&](int64_t column) HWY_ATTR { return Whole{column * kHalfwayStride + i}.load(source); });
        store_line(pixels_to_points(line), target + row * kPatchSide * point_stride + i, point_stride);
      }
    }
  }
}

void transform_patches(const Tensor& frame, const PatchGrid& grid, Range patches, const Tensor& points) {
  with_type(frame.dtype(), [&]<typename T>(T*) HWY_ATTR { transform_patches_of<T>(frame, grid, patches, points); });
}

template <int Side, typename T>
HWY_INLINE void transform_kernel(const T* kernel, float* target, int64_t point_stride) {
  std::array<Line, Side> columns;
#pragma GCC unroll 3
  for (int64_t column = 0; column < Side; ++column) {
    columns[column] = taps_to_points<Side>(
        [&](int64_t row) HWY_ATTR { return Whole{(row * Side + column) * kChannelGroup}.load(kernel); });
  }
#pragma GCC unroll 6
  for (int64_t row = 0; row < kPatchSide; ++row) {
    store_line(taps_to_points<Side>([&](int64_t column) HWY_ATTR { return columns[column][row]; }),
               target + row * kPatchSide * point_stride, point_stride);
  }
}

template <typename T>
void transform_kernels_of(const Tensor& kernels, const Tensor& panels) {
  const int64_t panel = simd::panel_columns();
  const int64_t depth = kernels.size(1);
  const int64_t area = kernels.size(2);
  const int64_t point_stride = panels.stride(0);
  // The last half of a panel is filled up with repeats of the last group: what lay there might be slow to multiply.
  for (int64_t group = 0; group * kChannelGroup < round_up(kernels.size(0) * kChannelGroup, panel / 2); ++group) {
    const T* kernel =
        reinterpret_cast<const T*>(kernels.data()) + std::min(group, kernels.size(0) - 1) * kernels.stride(0);
    std::array<float*, kChannelGroup / kLanes> targets{};
    for (int64_t column = group * kChannelGroup; float*& target : targets) {
      target = row_as<float>(panels) + column / panel * depth * panel + column % panel;
      column += kLanes;
    }
    for (int64_t k = 0; k < depth; ++k, kernel += area * kChannelGroup) {
      for (int64_t i = 0; i < std::ssize(targets); ++i) {
        if (area == 9) {
          transform_kernel<3>(kernel + i * kLanes, targets[i] + k * panel, point_stride);
        } else {
          transform_kernel<2>(kernel + i * kLanes, targets[i] + k * panel, point_stride);
        }
      }
    }
  }
}

void transform_kernels(const Tensor& kernels, const Tensor& panels) {
  with_type(kernels.dtype(), [&]<typename T>(T*) HWY_ATTR { transform_kernels_of<T>(kernels, panels); });
}

void finish_patches(const Tensor& sums, const PatchGrid& grid, Range patches, const Tensor& bias,
                    const Tensor& residual, const Tensor& y) {
  const int64_t channels = y.size(2);
  const int64_t step = grid.step();
  const int64_t point_stride = sums.stride(0);
  const float* biases = bias ? row_as<float>(bias) : nullptr;
  const auto pixel = [](const Tensor& image, int64_t row, int64_t column) {
    return image ? reinterpret_cast<float*>(image.data()) + row * image.stride(0) + column * image.stride(1) : nullptr;
  };
  HWY_ALIGN Halfway halfway;
  const auto* source = reinterpret_cast<const float*>(sums.data());
  for (int64_t patch = patches.begin; patch < patches.end; ++patch, source += sums.stride(1)) {
    for (int64_t column = 0; column < kPatchSide; ++column) {
      for (int64_t i = 0; i < channels; i += kLanes) {
        const Line line = line_of(
            [&](int64_t row) HWY_ATTR { return Whole{(row * kPatchSide + column) * point_stride + i}.load(source); });
        store_line(points_to_pixels(line, step), &halfway[column * kHalfwayStride + i], kPatchSide * kHalfwayStride);
      }
    }
    const int64_t top = grid.top(patch);
    const int64_t left = grid.left(patch);
    for (int64_t row = 0; row < std::min(step, grid.height - top); ++row) {
      float* pixels = &halfway[row * kPatchSide * kHalfwayStride];
      for (int64_t i = 0; i < channels; i += kLanes) {
        const Line line =
            line_of([&](int64_t column) HWY_ATTR { return Whole{column * kHalfwayStride + i}.load(pixels); });
        store_line(points_to_pixels(line, step), pixels + i, kHalfwayStride);
      }
      for (int64_t column = 0; column < std::min(step, grid.width - left); ++column, pixels += kHalfwayStride) {
        prefetch(pixel(y, top + row, left + column + step), channels);
        if (residual) prefetch(pixel(residual, top + row, left + column + step), channels);
        const float* skipped = pixel(residual, top + row, left + column);
        for_vectors(0, channels, [=, result = pixel(y, top + row, left + column)](auto at) HWY_ATTR {
          Vector v = Whole{at.index}.load(pixels);
          if (biases != nullptr) v = hn::Add(v, at.load(biases));
          if (skipped != nullptr) v = hn::Add(v, at.load(skipped));
          at.store(v, result);
        });
      }
    }
  }
}

}  // namespace
}  // namespace mutoscope::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mutoscope::simd {

HWY_EXPORT(transform_patches);
HWY_EXPORT(transform_kernels);
HWY_EXPORT(finish_patches);

void transform_patches(const Tensor& frame, const PatchGrid& grid, Range patches, const Tensor& points) {
  HWY_DYNAMIC_DISPATCH(transform_patches)(frame, grid, patches, points);
}

void transform_kernels(const Tensor& kernels, const Tensor& panels) {
  HWY_DYNAMIC_DISPATCH(transform_kernels)(kernels, panels);
}

void finish_patches(const Tensor& sums, const PatchGrid& grid, Range patches, const Tensor& bias,
                    const Tensor& residual, const Tensor& y) {
  HWY_DYNAMIC_DISPATCH(finish_patches)(sums, grid, patches, bias, residual, y);
}

}  // namespace mutoscope::simd
#endif
