#include "backends/cpu/amx.h"
#include "backends/cpu/multiplier.h"
#include "backends/cpu/onednn.h"

namespace mutoscope {
namespace {

class AmxMultiplier final : public Multiplier {
 public:
  explicit AmxMultiplier(DType type) : type_(type) {}

  DType operand_type() const override { return type_ == DType::i8 ? DType::u8 : type_; }
  std::vector<int64_t> row_tiles() const override { return {192, 96, kTallestRowTile}; }

  int64_t packed_bytes(int64_t depth, int64_t columns) const override {
    return round_up(depth * size_of(type_), amx::kStepBytes) * round_up(columns, amx::kPanel);
  }

  void pack(const Tensor& b, std::byte* packed) const override {
    using Tag = dnnl::memory::format_tag;
    const Tag panels = type_ == DType::i8 ? Tag::BA16a32b4a : Tag::BA16a32b2a;
    onednn_pack(engine_, b, type_, {b.shape(), onednn_type(type_), panels}, packed);
  }

  void multiply(const Tensor& a, const std::byte* packed, const Tensor& c, bool accumulate) const override {
    amx::multiply(a, packed, c, accumulate);
  }

 private:
  DType type_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
};

}  // namespace

std::unique_ptr<Multiplier> create_amx_multiplier(DType type) { return std::make_unique<AmxMultiplier>(type); }

}  // namespace mutoscope
