#include "core/dtype.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "core/quantized.h"

namespace mutoscope {
namespace {

static_assert(std::endian::native == std::endian::little, "checkpoints are little-endian and are read in place");

struct Description {
  std::string_view name;
  std::string_view stored_name;
  int64_t size;
  int64_t block_length = 1;
};

// In the order of DType.
constexpr std::array<Description, 32> kTypes{{{"f32", "F32", 4},
                                              {"f16", "F16", 2},
                                              {"bf16", "BF16", 2},
                                              {"f64", "F64", 8},
                                              {"fp8 E4M3", "F8_E4M3", 1},
                                              {"fp8 E5M2", "F8_E5M2", 1},
                                              {"fp8 E8M0", "F8_E8M0", 1},
                                              {"i8", "I8", 1},
                                              {"i16", "I16", 2},
                                              {"i32", "I32", 4},
                                              {"i64", "I64", 8},
                                              {"u8", "U8", 1},
                                              {"u16", "U16", 2},
                                              {"u32", "U32", 4},
                                              {"u64", "U64", 8},
                                              {"bool", "BOOL", 1},
                                              {"Q4_0", "Q4_0", 18, 32},
                                              {"Q4_1", "Q4_1", 20, 32},
                                              {"Q5_0", "Q5_0", 22, 32},
                                              {"Q5_1", "Q5_1", 24, 32},
                                              {"Q8_0", "Q8_0", 34, 32},
                                              {"Q2_K", "Q2_K", 84, 256},
                                              {"Q3_K", "Q3_K", 110, 256},
                                              {"Q4_K", "Q4_K", 144, 256},
                                              {"Q5_K", "Q5_K", 176, 256},
                                              {"Q6_K", "Q6_K", 210, 256},
                                              {"IQ4_NL", "IQ4_NL", 18, 32},
                                              {"IQ4_XS", "IQ4_XS", 136, 256},
                                              {"fp4", "", 1, 2},
                                              {"i4", "", 1, 2},
                                              {"u4", "", 1, 2},
                                              {"u6", "", 3, 4}}};

using quantized::from_e4m3;
using quantized::from_e5m2;
using quantized::from_e8m0;
using quantized::from_f16;

// The nearest fp8 with this many bits of fraction and this bias. What is too large becomes `overflow`.
uint8_t to_fp8(float value, int fraction_bits, int bias, int overflow) {
  if (std::isnan(value)) return 0x7f;
  const float size = std::min(std::abs(value), 0x1p20F);
  const int exponent = size == 0 ? 1 - bias : std::max(std::ilogb(size), 1 - bias);
  // The count of steps includes the leading 1, and so carries into the exponent by itself.
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(size, fraction_bits - exponent)));
  const int magnitude = std::min(((exponent + bias - 1) << fraction_bits) + steps, overflow);
  return static_cast<uint8_t>(magnitude | (std::signbit(value) ? 0x80 : 0));
}

template <typename Stored>
float cast(Stored value) {
  return static_cast<float>(value);
}

template <typename Stored, float (*decode)(Stored) = cast<Stored>>
void read(const std::byte* from, int64_t stride, int64_t count, float* to) {
  for (int64_t i = 0; i < count; ++i) {
    Stored value;
    std::memcpy(&value, from + i * stride * int64_t{sizeof value}, sizeof value);
    to[i] = decode(value);
  }
}

template <typename Encode>
void write(const float* from, int64_t count, std::byte* to, int64_t stride, Encode encode) {
  for (int64_t i = 0; i < count; ++i) {
    const auto value = encode(from[i]);
    std::memcpy(to + i * stride * int64_t{sizeof value}, &value, sizeof value);
  }
}

}  // namespace

int64_t size_of(DType dtype) { return kTypes[static_cast<size_t>(dtype)].size; }

int64_t block_length_of(DType dtype) { return kTypes[static_cast<size_t>(dtype)].block_length; }

std::string_view name_of(DType dtype) { return kTypes[static_cast<size_t>(dtype)].name; }

std::string_view stored_name_of(DType dtype) { return kTypes[static_cast<size_t>(dtype)].stored_name; }

std::optional<DType> dtype_from_stored_name(std::string_view name) {
  for (size_t i = 0; i < kTypes.size(); ++i) {
    if (kTypes[i].stored_name == name && kTypes[i].block_length == 1) return static_cast<DType>(i);
  }
  return std::nullopt;
}

float round_to(DType dtype, float value) {
  if (dtype == DType::bf16) return from_bf16(to_bf16(value));
  if (dtype == DType::f16) return static_cast<float>(static_cast<_Float16>(value));
  return value;
}

void widen(const std::byte* from, DType dtype, int64_t stride, int64_t count, float* to) {
  switch (dtype) {
    case DType::f32: return read<float>(from, stride, count, to);
    case DType::f16: return read<uint16_t, from_f16>(from, stride, count, to);
    case DType::bf16: return read<uint16_t, from_bf16>(from, stride, count, to);
    case DType::f64: return read<double>(from, stride, count, to);
    case DType::f8_e4m3: return read<uint8_t, from_e4m3>(from, stride, count, to);
    case DType::f8_e5m2: return read<uint8_t, from_e5m2>(from, stride, count, to);
    case DType::f8_e8m0: return read<uint8_t, from_e8m0>(from, stride, count, to);
    case DType::i8: return read<int8_t>(from, stride, count, to);
    case DType::i16: return read<int16_t>(from, stride, count, to);
    case DType::i32: return read<int32_t>(from, stride, count, to);
    case DType::i64: return read<int64_t>(from, stride, count, to);
    case DType::boolean:
    case DType::u8: return read<uint8_t>(from, stride, count, to);
    case DType::u16: return read<uint16_t>(from, stride, count, to);
    case DType::u32: return read<uint32_t>(from, stride, count, to);
    case DType::u64: return read<uint64_t>(from, stride, count, to);
    default: throw std::logic_error("widen: not a type of single elements");
  }
}

void narrow(const float* from, int64_t count, std::byte* to, DType dtype, int64_t stride) {
  switch (dtype) {
    case DType::f32: return write(from, count, to, stride, [](float x) { return x; });
    case DType::f16: return write(from, count, to, stride, [](float x) { return static_cast<_Float16>(x); });
    case DType::bf16: return write(from, count, to, stride, [](float x) { return to_bf16(x); });
    case DType::f64: return write(from, count, to, stride, [](float x) { return double{x}; });
    case DType::f8_e4m3: return write(from, count, to, stride, [](float x) { return to_fp8(x, 3, 7, 0x7f); });
    case DType::f8_e5m2: return write(from, count, to, stride, [](float x) { return to_fp8(x, 2, 15, 0x7c); });
    default: throw std::logic_error("narrow: not a type that can be written");
  }
}

}  // namespace mutoscope
