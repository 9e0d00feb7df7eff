// The f32 matmul. The right side lies in the order of its use: [depth block, panel, depth, column].
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/panels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/nanobenchmark.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mutoscope::simd::HWY_NAMESPACE {
namespace {

// A block of 6 rows by one panel fills the registers: 12 of 16, or 24 of 32.
constexpr int kRows = 6;
constexpr int kVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kPanel = kVectors * kLanes;
// It fixes the order of the sums, so it is the same on every machine.
constexpr int64_t kDepthBlock = 256;

int64_t panel_columns() { return kPanel; }

// From [kPanel, kDepthBlock] to [depth, kPanel], in squares of four.
void transpose_to_panel(const float* columns, int64_t depth, float* panel) {
  const hn::FixedTag<float, 4> four;
  for (int64_t i = 0; i < depth; i += 4) {
    for (int64_t j = 0; j < kPanel; j += 4) {
      const auto column = [&](int64_t n) HWY_ATTR { return hn::LoadU(four, columns + (j + n) * kDepthBlock + i); };
      store_transposed(four, {column(0), column(1), column(2), column(3)}, panel + i * kPanel + j, kPanel);
    }
  }
}

using Panel = std::array<float, kDepthBlock * kPanel>;

// Reads a [depth, width] corner of b into a panel of f32, padded with zeros.
template <typename T>
void gather_panel(const T* corner, const Tensor& b, int64_t depth, int64_t width, Panel& scratch, Panel& panel) {
  const bool by_rows = b.stride(1) == 1;
  Panel& copy = by_rows ? panel : scratch;
  if (width < kPanel || depth % 4 != 0) copy.fill(0);
  const int64_t stride = b.stride(by_rows ? 0 : 1);
  const int64_t length = by_rows ? width : depth;
  for (int64_t i = 0; i < (by_rows ? depth : width); ++i, corner += stride) {
    prefetch(corner + 2 * stride, length);
    float* line = &copy[i * (by_rows ? kPanel : kDepthBlock)];
    for_vectors(0, length, [=](auto at) HWY_ATTR { at.store(at.load(corner), line); });
  }
  if (!by_rows) transpose_to_panel(scratch.data(), depth, panel.data());
}

struct Block {
  const float* a;
  int64_t a_stride;
  const float* panel;
  int64_t depth;
  float* c;
  int64_t c_stride;
  bool accumulate;
};

// `ahead` is fetched from memory a little at a time, at a pace that covers a panel in 96 rows.
template <int Rows, int Vectors>
HWY_INLINE void multiply_block(const Block& block, const std::byte*& ahead) {
  std::array<std::array<Vector, Vectors>, Rows> sums;
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = splat(0);

  const float* a = block.a;
  const float* panel = block.panel;
  const auto step = [&](int64_t k) HWY_ATTR {
    std::array<Vector, Vectors> right;
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) right[j] = Whole{k * kPanel + j * kLanes}.load(panel);
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
      const Vector left = splat(a[i * block.a_stride + k]);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) sums[i][j] = hn::MulAdd(left, right[j], sums[i][j]);
    }
  };
  constexpr int64_t kRun = 8;
  for (int64_t runs = block.depth / kRun; runs > 0; --runs, a += kRun, panel += kRun * kPanel, ahead += 2 * kPanel) {
#pragma GCC unroll 2
    for (int64_t line = 0; line < 2 * kPanel; line += 64) __builtin_prefetch(ahead + line, 0, 2);
#pragma GCC unroll 8
    for (int64_t k = 0; k < kRun; ++k) step(k);
  }
  for (int64_t k = 0; k < block.depth % kRun; ++k) step(k);

#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    const Whole at{i / Vectors * block.c_stride + i % Vectors * kLanes};
    const Vector sum = sums[i / Vectors][i % Vectors];
    at.store(block.accumulate ? hn::Add(sum, at.load(block.c)) : sum, block.c);
  }
}

// Multiplies all rows by the first vectors of one panel, in blocks as tall as will fit.
template <int Rows, int Vectors = kVectors>
HWY_NOINLINE HWY_FLATTEN void multiply_panel(Block block, int64_t rows, const std::byte* next_panel) {
  for (; rows >= Rows; rows -= Rows) {
    multiply_block<Rows, Vectors>(block, next_panel);
    block.a += Rows * block.a_stride;
    block.c += Rows * block.c_stride;
  }
  if constexpr (Rows > 1) {
    if (rows > 0) multiply_panel<Rows - 1, Vectors>(block, rows, next_panel);
  }
}

void pack_panels(const Tensor& b, std::byte* panels, DType panel_type, const Tensor& left, const Tensor& right) {
  static_assert(kMostRankInPacking <= kDepthBlock);
  const int64_t rank = left ? left.size(1) : 0;
  std::vector<float> right_panels(rank * round_up(b.size(1), kPanel));
  if (left) pack_panels(right, reinterpret_cast<std::byte*>(right_panels.data()), DType::f32, {}, {});
  HWY_ALIGN Panel scratch;
  HWY_ALIGN Panel panel;
  for (int64_t k = 0; k < b.size(0); k += kDepthBlock) {
    const int64_t depth = std::min(kDepthBlock, b.size(0) - k);
    for (int64_t n = 0; n < b.size(1); n += kPanel) {
      with_type(b.dtype(), [&]<typename T>(T*) HWY_ATTR {
        const T* corner = row_as<T>(b) + k * b.stride(0) + n * b.stride(1);
        gather_panel(corner, b, depth, std::min(kPanel, b.size(1) - n), scratch, panel);
      });
      // The matmul goes in short runs, between which the next corner and this panel's destination are fetched.
      constexpr int64_t kRun = kDepthBlock / kPanel / kRows * kRows + kRows;
      const int64_t element = size_of(b.dtype());
      const std::byte* next = b.data() + (k * b.stride(0) + (n + kPanel) * b.stride(1)) * element;
      for (int64_t i = 0; left && i < depth; i += kRun, next += b.stride(1) * element) {
        prefetch(next, depth * element);
        prefetch(panels + i * kPanel * size_of(panel_type), kRun * kPanel * size_of(panel_type));
        const Block sum{row_as<float>(left, k + i),
                        left.stride(0),
                        &right_panels[n * rank],
                        rank,
                        &panel[i * kPanel],
                        kPanel,
                        true};
        multiply_panel<kRows>(sum, std::min(kRun, depth - i), panels);
      }
      simd::convert(reinterpret_cast<std::byte*>(panel.data()), DType::f32, panels, panel_type, depth * kPanel);
      panels += depth * kPanel * size_of(panel_type);
    }
  }
}

// A single row takes as long as reading the panels does. They are used as they lie, and several at once, so that no sum
// waits for the one before it. The sums are those of multiply_block, in the same order.
template <int Panels, typename T>
HWY_INLINE void multiply_row(const float* a, int64_t depth, const T* panels, float* c, bool accumulate) {
  constexpr int64_t kAhead = 1024 / sizeof(T);
  std::array<Vector, size_t{Panels} * kVectors> sums;
  for (Vector& sum : sums) sum = splat(0);
  for (int64_t k = 0; k < depth; ++k) {
    const Vector left = splat(a[k]);
    // The last of a panel's fetches are for the one that takes its place.
    const int64_t ahead = kAhead + (k * kPanel + kAhead < depth * kPanel ? 0 : (Panels - 1) * depth * kPanel);
#pragma GCC unroll 4
    for (int i = 0; i < Panels; ++i) {
      const T* line = panels + (i * depth + k) * kPanel;
      prefetch(line + ahead, kPanel);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j)
        sums[i * kVectors + j] = hn::MulAdd(left, Whole{j * kLanes}.load(line), sums[i * kVectors + j]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < Panels * kVectors; ++i) {
    const Whole at{i * kLanes};
    at.store(accumulate ? hn::Add(sums[i], at.load(c)) : sums[i], c);
  }
}

template <typename T>
void multiply_one_row(const Tensor& a, const T* panels, const Tensor& c, bool accumulate) {
  constexpr int kTogether = 4;
  for (int64_t k = 0; k < a.size(1); k += kDepthBlock) {
    const int64_t depth = std::min(kDepthBlock, a.size(1) - k);
    int64_t n = 0;
    for (; n + kTogether * kPanel <= c.size(1); n += kTogether * kPanel, panels += kTogether * kPanel * depth)
      multiply_row<kTogether>(row_as<float>(a) + k, depth, panels, row_as<float>(c) + n, accumulate || k > 0);
    for (; n < c.size(1); n += kPanel, panels += kPanel * depth)
      multiply_row<1>(row_as<float>(a) + k, depth, panels, row_as<float>(c) + n, accumulate || k > 0);
  }
}

void multiply_panels(const Tensor& a, const std::byte* panels, DType panel_type, const Tensor& c, bool accumulate) {
  if (a.size(0) == 1) {
    return with_type(panel_type, [&]<typename T>(T*) HWY_ATTR {
      multiply_one_row(a, reinterpret_cast<const T*>(panels), c, accumulate);
    });
  }
  HWY_ALIGN std::array<float, kDepthBlock * kPanel> widened;
  for (int64_t k = 0; k < a.size(1); k += kDepthBlock) {
    const int64_t depth = std::min(kDepthBlock, a.size(1) - k);
    const int64_t panel_bytes = depth * kPanel * size_of(panel_type);
    for (int64_t n = 0; n < c.size(1); n += kPanel, panels += panel_bytes) {
      const auto* panel = reinterpret_cast<const float*>(panels);
      if (panel_type != DType::f32) {
        simd::convert(panels, panel_type, reinterpret_cast<std::byte*>(widened.data()), DType::f32, depth * kPanel);
        panel = widened.data();
      }
      const Block block{.a = reinterpret_cast<const float*>(a.data()) + k,
                        .a_stride = a.stride(0),
                        .panel = panel,
                        .depth = depth,
                        .c = reinterpret_cast<float*>(c.data()) + n,
                        .c_stride = c.stride(0),
                        .accumulate = accumulate || k > 0};
      const auto multiply = c.size(1) - n <= kPanel / 2 ? multiply_panel<kRows, kVectors / 2> : multiply_panel<kRows>;
      multiply(block, a.size(0), panels + panel_bytes);
    }
  }
}

double spin_multipliers(double flops) {
  constexpr int kChains = 12;
  constexpr double kFlopsPerRound = 2.0 * kChains * kLanes;
  const auto rounds = static_cast<int64_t>(flops / kFlopsPerRound);
  const Vector half = splat(0.5F * static_cast<float>(hwy::Unpredictable1()));
  std::array<Vector, kChains> chains;
  for (int i = 0; i < kChains; ++i) chains[i] = splat(static_cast<float>(i));
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Vector& chain : chains) chain = hn::MulAdd(chain, half, half);
  }
  for (const Vector chain : chains) hwy::PreventElision(hn::GetLane(chain));
  return kFlopsPerRound * static_cast<double>(rounds);
}

}  // namespace
}  // namespace mutoscope::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mutoscope::simd {

HWY_EXPORT(panel_columns);
HWY_EXPORT(pack_panels);
HWY_EXPORT(multiply_panels);
HWY_EXPORT(spin_multipliers);

int64_t panel_columns() { return HWY_DYNAMIC_DISPATCH(panel_columns)(); }

void pack_panels(const Tensor& b, std::byte* panels, DType panel_type, const Tensor& left, const Tensor& right) {
  HWY_DYNAMIC_DISPATCH(pack_panels)(b, panels, panel_type, left, right);
}

void multiply_panels(const Tensor& a, const std::byte* panels, DType panel_type, const Tensor& c, bool accumulate) {
  HWY_DYNAMIC_DISPATCH(multiply_panels)(a, panels, panel_type, c, accumulate);
}

double spin_multipliers(double flops) { return HWY_DYNAMIC_DISPATCH(spin_multipliers)(flops); }

}  // namespace mutoscope::simd
#endif
