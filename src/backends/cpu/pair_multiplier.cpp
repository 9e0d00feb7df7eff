#include "backends/cpu/multiplier.h"
#include "backends/cpu/onednn.h"
#include "backends/cpu/pairs.h"

namespace mutoscope {
namespace {

class PairMultiplier final : public Multiplier {
 public:
  DType operand_type() const override { return DType::bf16; }
  std::vector<int64_t> row_tiles() const override { return {192, 96, kTallestRowTile}; }

  int64_t packed_bytes(int64_t depth, int64_t columns) const override {
    return round_up(depth, pairs::kDepthUnit) * round_up(columns, pairs::kPanel) * size_of(DType::bf16);
  }

  void pack(const Tensor& b, std::byte* packed) const override {
    onednn_pack(engine_, b, DType::bf16, {b.shape(), onednn_type(DType::bf16), dnnl::memory::format_tag::BA16a64b2a},
                packed);
  }

  void multiply(const Tensor& a, const std::byte* packed, const Tensor& c, bool accumulate) const override {
    pairs::multiply(a, packed, c, accumulate);
  }

 private:
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
};

}  // namespace

std::unique_ptr<Multiplier> create_pair_multiplier() { return std::make_unique<PairMultiplier>(); }

}  // namespace mutoscope
