#pragma once

#include <cstdint>

#include "core/dtype.h"

// What all back ends' 8-bit matmuls agree on. docs/kernels.md gives the whole contract.
namespace mutoscope::eight_bit {

// A row is padded to whole blocks, and each is turned by a Hadamard matrix, which spreads an outlier over the block.
// Both sides of a matmul are turned alike, so it only grows by this factor.
constexpr int64_t kBlock = 64;
// The channels whose sign flips first, so that a row's mean doesn't gather in one place. They are the bent function
// x0 x1 + x2 x3 + x4 x5 of the channel's bits, whose transform is perfectly flat.
constexpr uint64_t kFlips = 0x8777'7888'7888'7888;
// No row counts as smaller than this, so that a row of zeros has a scale.
constexpr float kLeastBound = 0x1p-100F;
// A longer sum could overflow 32 bits.
constexpr int64_t kMostDepth = 65536;

// The largest value of a format, i8 or f8_e4m3.
constexpr float largest_of(DType format) { return format == DType::i8 ? 127 : 448; }
// As --type has it.
constexpr const char* name_of(DType format) { return format == DType::i8 ? "int8" : "fp8"; }

enum class Side : uint8_t { activations, weights };

}  // namespace mutoscope::eight_bit
