#include "backends/cpu/multiplier.h"
#include "backends/cpu/simd/kernels.h"

namespace mutoscope {
namespace {

class PanelMultiplier final : public Multiplier {
 public:
  explicit PanelMultiplier(DType held_type) : held_type_(held_type) {}

  DType operand_type() const override { return DType::f32; }
  // The best depends on the size of the core's own cache.
  std::vector<int64_t> row_tiles() const override { return {96, 48, 192, kTallestRowTile}; }

  int64_t packed_bytes(int64_t depth, int64_t columns) const override {
    return round_up(depth * round_up(columns, simd::panel_columns()) * size_of(held_type_), 64);
  }

  void pack(const Tensor& b, std::byte* packed) const override { simd::pack_panels(b, packed, held_type_); }

  int64_t most_rank_in_packing() const override { return simd::kMostRankInPacking; }

  void pack_sum(const Tensor& b, const Tensor& left, const Tensor& right, std::byte* packed) const override {
    simd::pack_panels(b, packed, held_type_, left, right);
  }

  void multiply(const Tensor& a, const std::byte* packed, const Tensor& c, bool accumulate) const override {
    simd::multiply_panels(a, packed, held_type_, c, accumulate);
  }

 private:
  DType held_type_;
};

}  // namespace

std::unique_ptr<Multiplier> create_panel_multiplier(DType held_type) {
  return std::make_unique<PanelMultiplier>(held_type);
}

}  // namespace mutoscope
