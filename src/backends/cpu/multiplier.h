#pragma once

#include <memory>

#include "backends/cpu/simd/kernels.h"

namespace mutoscope {

constexpr int64_t kTallestRowTile = 384;

// Multiplies one tile on the calling thread. Linear layers and attention by rows are built on it, and call it from
// all workers at once.
class Multiplier {
 public:
  Multiplier() = default;
  Multiplier(const Multiplier&) = delete;
  Multiplier& operator=(const Multiplier&) = delete;
  virtual ~Multiplier() = default;

  // A left side x [rows, depth] is first prepared as a [rows, operand width] of the operand type.
  virtual DType operand_type() const = 0;
  virtual int64_t operand_width(int64_t depth) const { return depth; }
  virtual void prepare(const Tensor& x, const Tensor& a) const { simd::copy(x, a, {0, x.size(0)}); }
  // How many tokens or queries a task may take, the default first. All give the same bits.
  virtual std::vector<int64_t> row_tiles() const = 0;

  // A multiple of 64.
  virtual int64_t packed_bytes(int64_t depth, int64_t columns) const = 0;
  // b [depth, columns] has contiguous rows or contiguous columns.
  virtual void pack(const Tensor& b, std::byte* packed) const = 0;
  // The greatest rank that `pack_sum` takes; 0 if there is no such shortcut.
  virtual int64_t most_rank_in_packing() const { return 0; }
  // Packs b + left * right, for f32 left [depth, rank] and right [rank, columns].
  virtual void pack_sum(const Tensor& /*b*/, const Tensor& /*left*/, const Tensor& /*right*/,
                        std::byte* /*packed*/) const {}
  // c = a * b, or c += a * b, for a prepared a and f32 c [rows, columns], both from Workers::scratch.
  virtual void multiply(const Tensor& a, const std::byte* packed, const Tensor& c, bool accumulate) const = 0;
};

// Our own f32 kernel. The right side is held as `held_type` and widened as it is used.
std::unique_ptr<Multiplier> create_panel_multiplier(DType held_type);
// Our own kernel for AVX-512's bf16 instruction, where pairs::is_supported().
std::unique_ptr<Multiplier> create_pair_multiplier();
// oneDNN's kernels for i8, which reach every kind of VNNI. a is u8, and c gets 32-bit integers.
std::unique_ptr<Multiplier> create_onednn_multiplier();
// Our own kernel for bf16, and for i8 as above, once request_amx() has succeeded.
std::unique_ptr<Multiplier> create_amx_multiplier(DType type);

}  // namespace mutoscope
