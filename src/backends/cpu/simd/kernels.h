#pragma once

#include <span>

#include "backends/backend.h"

// One thread's share of each CPU operation, compiled for every instruction set and chosen at run time.
namespace mutoscope::simd {

// "AVX2"
const char* target_name();

struct Range {
  int64_t begin;
  int64_t end;
};

// Contiguous elements of compute types, perhaps unaligned.
void convert(const std::byte* from, DType from_type, std::byte* to, DType to_type, int64_t count);

// Flips the top bit of every four bytes.
void negate(std::byte* memory, int64_t bytes);

enum class Pairing : uint8_t { add, multiply };

// These take a range of rows.
void copy(const Tensor& x, const Tensor& y, Range rows);
void pair_up(const Tensor& a, Pairing pairing, const Tensor& b, const Tensor& y, Range rows);
void resample(const Tensor& x, const Resampling& options, const Tensor& y, Range rows);
void activate(const Tensor& x, Activation activation, const Tensor& y, Range rows);
void normalize(const Tensor& x, const Norm& norm, Activation activation, const Tensor& y, Range rows);
void sum_squares(const Tensor& x, const Tensor& y, Range rows);
void norm_modulate(const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                   std::span<const Segment> segments, const Tensor& y, Range rows);
void scale_shift(const Tensor& x, const Tensor& scale, const Tensor& shift, const Tensor& y, Range rows);

// These take a range of tokens, numbered through the batch.
void rms_rope(const Tensor& x, const RmsRope& options, Range tokens);
void split_rope(const Tensor& x, const SplitRope& options, Range tokens);

// Turns the f32 `sums` of one tile of a matmul into the tile of y that starts at [row, column].
void finish_product(const Tensor& sums, const Epilogue& epilogue, const Tensor& y, int64_t row, int64_t column);

// What the softmax of a tile of queries carries from one tile of keys to the next.
struct RunningSoftmax {
  Tensor largest;  // f32 [queries], in units of log 2; starts at minus infinity
  Tensor total;    // f32 [queries]; starts at 0
  Tensor output;   // f32 [queries, dim], not yet divided by the total; starts at 0
};

// Turns f32 `scores` [queries, keys] into `weights`, which may be the same tensor, and rescales `state` to suit them.
void softmax_tile(const Tensor& scores, const Softmax& softmax, const RunningSoftmax& state, const Tensor& weights);
void finish_softmax(const RunningSoftmax& state, const Tensor& y);
// Takes the largest of each group of rows of f32 `scores`, which it overwrites, and adds that row's softmax to `sums`.
void add_softmaxes(const Tensor& scores, int64_t group, float scale, const Tensor& sums);

// A matmul's right side [depth, columns] is packed as panels that are a few vectors wide.
int64_t panel_columns();
// `b` has contiguous rows or contiguous columns.
// With f32 `left` [depth, rank] and `right` [rank, columns], it packs b + left * right, adding while a panel is in the
// cache.
void pack_panels(const Tensor& b, std::byte* panels, DType panel_type, const Tensor& left = {},
                 const Tensor& right = {});
constexpr int64_t kMostRankInPacking = 256;
// c = a * b, or c += a * b, for f32 a [rows, depth] and c [rows, columns]. Rows of c have room for whole panels.
void multiply_panels(const Tensor& a, const std::byte* panels, DType panel_type, const Tensor& c, bool accumulate);
// Does about this many operations that depend on no memory, and returns their number.
double spin_multipliers(double flops);

}  // namespace mutoscope::simd
