#include "core/quantized.h"

#include <array>

namespace mutoscope::quantized {
namespace {

// With the type known, and on 16 elements that share their scales, the compiler hoists those and uses vectors.
template <DType Type>
[[gnu::flatten]] void decode_as(const uint8_t* blocks, int64_t first, int64_t count, float* __restrict to) {
  constexpr unsigned kRun = 16;
  const auto length = static_cast<unsigned>(block_length_of(Type));
  const int64_t size = size_of(Type);
  Block block{blocks + first / length * size};
  for (auto i = static_cast<unsigned>(first % length); count > 0;) {
    const unsigned taken = i % kRun == 0 && count >= int64_t{kRun} ? kRun : 1;
    if (taken == kRun) {
#pragma GCC unroll 16
      for (unsigned j = 0; j < kRun; ++j) to[j] = element(Type, block, i / kRun % 16 * kRun + j);
    } else {
      *to = element(Type, block, i);
    }
    to += taken;
    count -= taken;
    i += taken;
    if (i < length) continue;
    block.bytes += size;
    i = 0;
  }
}

// A table of each byte's values has no branch to mispredict.
template <DType Type, unsigned CodesInAByte>
void decode_bytes(const uint8_t* bytes, int64_t first, int64_t count, float* __restrict to) {
  using Values = std::array<float, CodesInAByte>;
  static const std::array<Values, 256> kTable = [] {
    std::array<Values, 256> table{};
    for (unsigned i = 0; i < 256 * CodesInAByte; ++i) {
      const auto byte = static_cast<uint8_t>(i / CodesInAByte);
      table[byte][i % CodesInAByte] = element(Type, {&byte}, i % CodesInAByte);
    }
    return table;
  }();
  bytes += first / CodesInAByte;
  for (int64_t i = 0; i < count / CodesInAByte; ++i)
    std::memcpy(to + i * CodesInAByte, &kTable[bytes[i]], sizeof(Values));
}

}  // namespace

void decode(const std::byte* blocks, DType dtype, int64_t first, int64_t count, float* to) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(blocks);
  if (dtype == DType::f8_e4m3) return decode_bytes<DType::f8_e4m3, 1>(bytes, first, count, to);
  if (dtype == DType::f8_e5m2) return decode_bytes<DType::f8_e5m2, 1>(bytes, first, count, to);
  if (!is_blocked(dtype)) return widen(blocks + first * size_of(dtype), dtype, 1, count, to);
  constexpr std::array kDecoders{decode_as<DType::q4_0>,       decode_as<DType::q4_1>,    decode_as<DType::q5_0>,
                                 decode_as<DType::q5_1>,       decode_as<DType::q8_0>,    decode_as<DType::q2_k>,
                                 decode_as<DType::q3_k>,       decode_as<DType::q4_k>,    decode_as<DType::q5_k>,
                                 decode_as<DType::q6_k>,       decode_as<DType::iq4_nl>,  decode_as<DType::iq4_xs>,
                                 decode_bytes<DType::e2m1, 2>, decode_bytes<DType::i4, 2>};
  kDecoders.at(static_cast<size_t>(dtype) - static_cast<size_t>(DType::q4_0))(bytes, first, count, to);
}

}  // namespace mutoscope::quantized
