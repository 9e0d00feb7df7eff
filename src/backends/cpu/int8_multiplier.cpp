#include <cstring>

#include "backends/cpu/multiplier.h"
#include "backends/cpu/simd/integers.h"
#include "backends/cpu/simd/kernels.h"
#include "backends/eight_bit.h"

namespace mutoscope {
namespace {

int64_t padded(int64_t depth) { return round_up(depth, eight_bit::kBlock); }
int64_t in_panels(int64_t columns) { return round_up(columns, simd::panel_columns()); }

// The right side is the columns' factors, their offsets, and then the integers.
class Int8Multiplier final : public Multiplier {
 public:
  explicit Int8Multiplier(std::unique_ptr<Multiplier> integers) : integers_(std::move(integers)) {}

  DType operand_type() const override { return DType::u8; }
  int64_t operand_width(int64_t depth) const override { return padded(depth) + size_of(DType::f32); }
  void prepare(const Tensor& x, const Tensor& a) const override { simd::round_activations(x, a); }
  // Sums of integers have no order.
  std::vector<int64_t> row_tiles() const override { return {192, 96, kTallestRowTile}; }
  int64_t key_tile() const override { return 512; }

  int64_t packed_bytes(int64_t depth, int64_t columns) const override {
    return 2 * list_bytes(columns) +
           (integers_ ? integers_->packed_bytes(padded(depth), columns) : padded(depth) * in_panels(columns));
  }

  void pack(const Tensor& b, std::byte* packed) const override {
    const int64_t columns = b.size(1);
    Tensor rows = b.permute({1, 0});
    if (rows.stride(1) != 1) {
      rows = Tensor::empty(rows.shape());
      simd::copy(b.permute({1, 0}), rows, {0, columns});
    }
    const Tensor rounded = Tensor::empty({columns, padded(b.size(0))}, DType::i8);
    std::memset(packed, 0, 2 * list_bytes(columns));
    simd::round_weights(rows, rounded, scales_in(packed, columns));
    std::byte* panels = packed + 2 * list_bytes(columns);
    integers_ ? integers_->pack(rounded.permute({1, 0}), panels) : simd::pack_integers(rounded, panels);
  }

  void multiply(const Tensor& a, const std::byte* packed, const Tensor& c, bool accumulate) const override {
    const int64_t columns = c.size(1);
    const simd::ColumnScales scales = scales_in(const_cast<std::byte*>(packed), columns);
    const std::byte* panels = packed + 2 * list_bytes(columns);
    if (!integers_) return simd::multiply_integers(a, panels, scales, c, accumulate);
    const Tensor sums = accumulate ? Tensor::empty({c.size(0), c.stride(0)}, DType::i32).slice(1, 0, columns) : c;
    integers_->multiply(a.slice(1, 0, a.size(1) - size_of(DType::f32)), panels, sums, false);
    simd::scale_sums(a, sums, scales, c, accumulate);
  }

 private:
  static int64_t list_bytes(int64_t columns) { return round_up(in_panels(columns) * size_of(DType::f32), 64); }

  static simd::ColumnScales scales_in(std::byte* packed, int64_t columns) {
    return {reinterpret_cast<float*>(packed), reinterpret_cast<int32_t*>(packed + list_bytes(columns))};
  }

  std::unique_ptr<Multiplier> integers_;  // or else our vector kernel multiplies
};

}  // namespace

std::unique_ptr<Multiplier> create_int8_multiplier(std::unique_ptr<Multiplier> integers) {
  return std::make_unique<Int8Multiplier>(std::move(integers));
}

}  // namespace mutoscope
