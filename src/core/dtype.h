#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace mutoscope {

// Every type that a safetensors file can hold, then GGUF's quantised ones, and then ComfyUI's codes of under 8 bits.
// Back ends compute with the first three.
enum class DType : uint8_t {
  f32,
  f16,
  bf16,
  f64,
  f8_e4m3,
  f8_e5m2,
  f8_e8m0,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  boolean,
  q4_0,
  q4_1,
  q5_0,
  q5_1,
  q8_0,
  q2_k,
  q3_k,
  q4_k,
  q5_k,
  q6_k,
  iq4_nl,
  iq4_xs,
  e2m1,  // two to a byte, the first in the high nibble
  i4,    // these three have the first in the low nibble
  u4,
  u6
};

// Of an element or, for a blocked type, of a block.
int64_t size_of(DType dtype);
// The elements in a block: 1 for all but the blocked types.
int64_t block_length_of(DType dtype);
// "f32", as on the command line.
std::string_view name_of(DType dtype);
// "F32", as in a safetensors header.
std::string_view stored_name_of(DType dtype);
std::optional<DType> dtype_from_stored_name(std::string_view name);

constexpr bool is_compute_type(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16;
}

constexpr bool is_integer(DType dtype) { return dtype >= DType::i8 && dtype <= DType::boolean; }

// Its elements share scales or bytes, so no Tensor has this type: see core/quantized.h.
constexpr bool is_blocked(DType dtype) { return dtype >= DType::q4_0; }

constexpr bool is_gguf_type(DType dtype) { return dtype >= DType::q4_0 && dtype <= DType::iq4_xs; }

constexpr bool is_quantized(DType dtype) {
  return is_blocked(dtype) || dtype == DType::f8_e4m3 || dtype == DType::f8_e5m2;
}

inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return static_cast<uint16_t>((bits >> 16) | 0x40);  // NaN stays NaN
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

// The nearest value of a compute type, ties to even.
float round_to(DType dtype, float value);

// Reads `count` elements of any type but the blocked ones, `stride` elements apart and perhaps unaligned.
void widen(const std::byte* from, DType dtype, int64_t stride, int64_t count, float* to);
// Writes `count` elements of a floating type, rounding to nearest even.
void narrow(const float* from, int64_t count, std::byte* to, DType dtype, int64_t stride);

}  // namespace mutoscope
