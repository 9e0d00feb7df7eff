#pragma once

#include <cstdint>
#include <cstring>

#include "core/dtype.h"

// The value of one element of each quantised type. This code runs on the GPU too.
#ifdef __CUDACC__
#define MUTOSCOPE_INLINE __host__ __device__ __forceinline__
#else
#define MUTOSCOPE_INLINE inline
#endif

namespace mutoscope::quantized {

MUTOSCOPE_INLINE float float_of(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// The compiler's own conversion is a slow library call where F16C can't be assumed.
MUTOSCOPE_INLINE float from_f16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = (bits & 0x7fffU) << 13;
  if ((bits & 0x7c00) == 0x7c00) return float_of(sign | magnitude | 0x7f800000U);
  // Multiplying moves the exponent's bias, and normalises subnormals on the way.
  return float_of(sign | magnitude) * 0x1p112F;
}

// E4M3 has no infinity, and one NaN of each sign. Its subnormals are common, and would be slow to multiply.
MUTOSCOPE_INLINE float from_e4m3(uint8_t bits) {
  const int magnitude = bits & 0x7f;
  const float size = magnitude < 8 ? static_cast<float>(magnitude) * 0x1p-9F
                                   : float_of(magnitude == 0x7f ? 0x7fc00000U : (magnitude + (120U << 3)) << 20);
  return bits < 0x80 ? size : -size;
}

// E5M2 is the upper byte of an f16.
MUTOSCOPE_INLINE float from_e5m2(uint8_t bits) { return from_f16(static_cast<uint16_t>(bits << 8)); }

// E8M0 is an f32's exponent alone, but its least value is 2^-127, and its largest is NaN.
MUTOSCOPE_INLINE float from_e8m0(uint8_t bits) {
  return float_of(uint32_t{bits} << 23 | (bits == 0 || bits == 0xff ? 0x400000U : 0));
}

// The constant lists twice the magnitudes 0, 0.5, 1, 1.5, 2, 3, 4 and 6, from its lowest nibble up.
MUTOSCOPE_INLINE float from_e2m1(int bits) {
  const float size = 0.5F * static_cast<float>(0xc8643210U >> 4 * (bits & 7) & 15);
  return bits < 8 ? size : -size;
}

// GGUF's IQ4 types have uneven levels from -127 to 113. The constants list them from the lowest byte up.
MUTOSCOPE_INLINE int iq4_level(int code) {
  const uint64_t levels = code < 8 ? 0xf6eaddcfbfad9881 : 0x7159453526190d01;
  return static_cast<int>((levels >> 8 * (code & 7) & 0xff) ^ 0x80) - 0x80;
}

// A block's bytes, which may be unaligned. Its fields are given by where they start.
struct Block {
  MUTOSCOPE_INLINE float half(int at) const { return from_f16(static_cast<uint16_t>(bytes[at] | bytes[at + 1] << 8)); }
  MUTOSCOPE_INLINE float signed_byte(int at) const { return static_cast<int8_t>(bytes[at]); }

  // Number i of an array of small numbers. A run of `span` bytes holds the first `span` of them in its lowest bits, the
  // next `span` above those, and so on, before the next run starts.
  MUTOSCOPE_INLINE int packed(int at, int bits, unsigned span, unsigned i) const {
    const unsigned layer = i / span;
    const unsigned layers = 8 / bits;
    return bytes[at + layer / layers * span + i % span] >> (layer % layers * bits) & ((1 << bits) - 1);
  }

  // Q4_K and Q5_K have a 6-bit scale and a 6-bit minimum for each 32 elements, in 12 bytes.
  MUTOSCOPE_INLINE float with_scale_and_minimum(int level, unsigned i) const {
    const unsigned run = i / 32;
    const auto six_bits = [&](int at, int nibble) {
      const uint8_t first = bytes[at + run % 4];
      return static_cast<float>(run < 4 ? first & 63 : (bytes[12 + run % 4] >> nibble & 15) | first >> 6 << 4);
    };
    return half(0) * six_bits(4, 0) * static_cast<float>(level) - half(2) * six_bits(8, 4);
  }

  const uint8_t* bytes;
};

// Element i of a block.
MUTOSCOPE_INLINE float element(DType dtype, Block b, unsigned i) {
  const auto times = [](float scale, int level) { return scale * static_cast<float>(level); };
  switch (dtype) {
    case DType::q4_0: return times(b.half(0), b.packed(2, 4, 16, i) - 8);
    case DType::q4_1: return times(b.half(0), b.packed(4, 4, 16, i)) + b.half(2);
    case DType::q5_0: return times(b.half(0), (b.packed(6, 4, 16, i) | b.packed(2, 1, 1, i) << 4) - 16);
    case DType::q5_1: return times(b.half(0), b.packed(8, 4, 16, i) | b.packed(4, 1, 1, i) << 4) + b.half(2);
    case DType::q8_0: return b.half(0) * b.signed_byte(2 + static_cast<int>(i));
    case DType::q2_k:
      return times(times(b.half(80), b.bytes[i / 16] & 15), b.packed(16, 2, 32, i)) -
             times(b.half(82), b.bytes[i / 16] >> 4);
    case DType::q3_k:
      return times(times(b.half(108), (b.packed(96, 4, 8, i / 16) | b.packed(104, 2, 4, i / 16) << 4) - 32),
                   (b.packed(32, 2, 32, i) | b.packed(0, 1, 32, i) << 2) - 4);
    case DType::q4_k: return b.with_scale_and_minimum(b.packed(16, 4, 32, i), i);
    case DType::q5_k: return b.with_scale_and_minimum(b.packed(48, 4, 32, i) | b.packed(16, 1, 32, i) << 4, i);
    case DType::q6_k:
      return times(b.half(208) * b.signed_byte(192 + static_cast<int>(i / 16)),
                   (b.packed(0, 4, 64, i) | b.packed(128, 2, 32, i) << 4) - 32);
    case DType::iq4_nl: return times(b.half(0), iq4_level(b.packed(2, 4, 16, i)));
    case DType::iq4_xs:
      return times(times(b.half(0), (b.packed(4, 4, 1, i / 32) | b.packed(2, 2, 1, i / 32) << 4) - 32),
                   iq4_level(b.packed(8, 4, 16, i)));
    case DType::e2m1: return from_e2m1(b.packed(0, 4, 1, i ^ 1));
    case DType::i4: return static_cast<float>((b.packed(0, 4, 1, i) ^ 8) - 8);
    case DType::i8: return b.signed_byte(static_cast<int>(i));
    case DType::f8_e4m3: return from_e4m3(b.bytes[i]);
    default: return from_e5m2(b.bytes[i]);
  }
}

// Unsigned code number i of a row, which has 6 bits if there are `top_bits` and otherwise 4.
MUTOSCOPE_INLINE int level_index(const uint8_t* nibbles, const uint8_t* top_bits, unsigned i) {
  return Block{nibbles}.packed(0, 4, 1, i) | (top_bits != nullptr ? Block{top_bits}.packed(0, 2, 1, i) << 4 : 0);
}

// Scale number i of a row of them, in E4M3, E8M0 or f32.
MUTOSCOPE_INLINE float group_scale(DType type, const uint8_t* scales, int64_t i) {
  if (type != DType::f32) return type == DType::f8_e4m3 ? from_e4m3(scales[i]) : from_e8m0(scales[i]);
  float scale = 0;
  memcpy(&scale, scales + i * 4, sizeof scale);
  return scale;
}

// Ties go to even, since the sum has no bits left for a fraction. NaN gives -127.
MUTOSCOPE_INLINE float nearest_int8(float value) {
  const float above = value > -127 ? value : -127;
  return (above < 127 ? above : 127) + 0x1.8p23F - 0x1.8p23F;
}

// ConvRot's 4 x 4 matrix has -1 on its antidiagonal and 1 elsewhere. This order of the sums is the contract.
MUTOSCOPE_INLINE void convrot_butterfly(float& a, float& b, float& c, float& d) {
  const float first_sum = a + b;
  const float first_difference = a - b;
  const float second_sum = c + d;
  const float second_difference = c - d;
  a = first_sum + second_difference;
  b = first_sum - second_difference;
  c = second_sum + first_difference;
  d = second_sum - first_difference;
}

// On the host: `count` elements from number `first` on, of any type except u4 and u6, which need their levels.
// With two codes to a byte, both numbers are even.
void decode(const std::byte* blocks, DType dtype, int64_t first, int64_t count, float* to);

}  // namespace mutoscope::quantized
