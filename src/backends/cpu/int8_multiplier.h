#pragma once

#include <span>

#include "backends/cpu/multiplier.h"

namespace mutoscope {

// Rounds both sides to int8, and scales the sums. The right side is the columns' factors, their offsets, and then the
// integers.
class Int8Multiplier : public Multiplier {
 public:
  // The sums come from `integers`, or without one from our vector kernel.
  explicit Int8Multiplier(std::shared_ptr<const Multiplier> integers) : integers_(std::move(integers)) {}

  DType operand_type() const override { return DType::u8; }
  int64_t operand_width(int64_t depth) const override;
  void prepare(const Tensor& x, const Tensor& a) const override;
  // Sums of integers have no order.
  std::vector<int64_t> row_tiles() const override { return {192, 96, kTallestRowTile}; }
  int64_t packed_bytes(int64_t depth, int64_t columns) const override;
  void pack(const Tensor& b, std::byte* packed) const override;
  void multiply(const Tensor& a, const std::byte* packed, const Tensor& c, bool accumulate) const override;

 protected:
  std::shared_ptr<const Multiplier> integers_;
};

// The same for a file's own integers, so only the left side is rounded. `integers` must sum in 32 bits throughout.
class StoredInt8Multiplier final : public Int8Multiplier {
 public:
  StoredInt8Multiplier(std::shared_ptr<const Multiplier> integers, int64_t rotation);

  int64_t operand_width(int64_t depth) const override;
  void prepare(const Tensor& x, const Tensor& a) const override;
  // i8 `rows` [columns, depth in whole blocks] are contiguous, and each has a factor.
  void pack_stored(const Tensor& rows, std::span<const float> factors, std::byte* packed) const;
  void multiply(const Tensor& a, const std::byte* packed, const Tensor& c, bool accumulate) const override;

 private:
  int64_t rotation_;
  // Without VNNI, two products are summed in 16 bits, so the signed side must bound its pairs. A file's integers don't,
  // so they become the unsigned side.
  bool swaps_sides_;
};

}  // namespace mutoscope
