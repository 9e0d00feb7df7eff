#include "backends/cpu/int8_multiplier.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/simd/integers.h"
#include "backends/eight_bit.h"

namespace mutoscope {
namespace {

int64_t padded(int64_t depth) { return round_up(depth, eight_bit::kBlock); }
int64_t in_panels(int64_t columns) { return round_up(columns, simd::panel_columns()); }
int64_t list_bytes(int64_t columns) { return round_up(in_panels(columns) * size_of(DType::f32), 64); }

// The parts of a packed right side.
struct RightSide {
  RightSide(const std::byte* packed, int64_t columns) {
    auto* start = const_cast<std::byte*>(packed);
    scales = {reinterpret_cast<float*>(start), reinterpret_cast<int32_t*>(start + list_bytes(columns))};
    panels = start + 2 * list_bytes(columns);
  }

  simd::ColumnScales scales;
  std::byte* panels;
};

}  // namespace

int64_t Int8Multiplier::operand_width(int64_t depth) const { return padded(depth) + size_of(DType::f32); }

void Int8Multiplier::prepare(const Tensor& x, const Tensor& a) const { simd::round_activations(x, a); }

int64_t Int8Multiplier::packed_bytes(int64_t depth, int64_t columns) const {
  return 2 * list_bytes(columns) +
         (integers_ ? integers_->packed_bytes(padded(depth), columns) : padded(depth) * in_panels(columns));
}

void Int8Multiplier::pack(const Tensor& b, std::byte* packed) const {
  const int64_t columns = b.size(1);
  Tensor rows = b.permute({1, 0});
  if (rows.stride(1) != 1) {
    rows = Tensor::empty(rows.shape());
    simd::copy(b.permute({1, 0}), rows, {0, columns});
  }
  const Tensor rounded = Tensor::empty({columns, padded(b.size(0))}, DType::i8);
  const RightSide right(packed, columns);
  std::memset(packed, 0, 2 * list_bytes(columns));
  simd::round_weights(rows, rounded, right.scales);
  integers_ ? integers_->pack(rounded.permute({1, 0}), right.panels)
            : simd::pack_integers(rounded, right.panels, false);
}

void Int8Multiplier::multiply(const Tensor& a, const std::byte* packed, const Tensor& c, bool accumulate) const {
  const int64_t columns = c.size(1);
  const RightSide right(packed, columns);
  if (!integers_) return simd::multiply_integers(a, right.panels, right.scales, c, accumulate, false);
  const Tensor sums = accumulate ? Tensor::empty({c.size(0), c.stride(0)}, DType::i32).slice(1, 0, columns) : c;
  integers_->multiply(a.slice(1, 0, a.size(1) - size_of(DType::f32)), right.panels, sums, false);
  simd::scale_sums(a, sums, right.scales, c, accumulate);
}

StoredInt8Multiplier::StoredInt8Multiplier(std::shared_ptr<const Multiplier> integers, int64_t rotation)
    : Int8Multiplier(std::move(integers)), rotation_(rotation), swaps_sides_(!integers_ && !simd::reaches_vnni()) {}

int64_t StoredInt8Multiplier::operand_width(int64_t depth) const {
  return Int8Multiplier::operand_width(depth) + (swaps_sides_ ? size_of(DType::i32) : 0);
}

void StoredInt8Multiplier::prepare(const Tensor& x, const Tensor& a) const {
  simd::round_for_stored(x, rotation_, a, swaps_sides_);
}

void StoredInt8Multiplier::pack_stored(const Tensor& rows, std::span<const float> factors, std::byte* packed) const {
  const RightSide right(packed, rows.size(0));
  std::memset(packed, 0, 2 * list_bytes(rows.size(0)));
  std::ranges::copy(factors, right.scales.factors);
  if (!swaps_sides_) simd::offsets_of(rows, right.scales.offsets);
  integers_ ? integers_->pack(rows.permute({1, 0}), right.panels)
            : simd::pack_integers(rows, right.panels, swaps_sides_);
}

void StoredInt8Multiplier::multiply(const Tensor& a, const std::byte* packed, const Tensor& c, bool accumulate) const {
  if (!swaps_sides_) return Int8Multiplier::multiply(a, packed, c, accumulate);
  const RightSide right(packed, c.size(1));
  simd::multiply_integers(a, right.panels, right.scales, c, accumulate, true);
}

}  // namespace mutoscope
