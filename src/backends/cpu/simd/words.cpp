// Attention's matmuls on the vector units.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/words.cpp"
#include "backends/cpu/simd/words.h"

#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mutoscope::simd::HWY_NAMESPACE {
namespace {

constexpr int kVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kColumns = WordProduct::kColumns;

enum class Instruction : uint8_t { floats, pairs, vnni, bytes };

// Highway has no target for bf16 or VNNI on some processors that have them, so the two instructions are spelled out.
template <Instruction kInstruction>
HWY_INLINE void add_products(Vector a, Vector b, Vector& sums) {
  if constexpr (kInstruction == Instruction::floats) {
    sums = hn::MulAdd(a, b, sums);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  } else if constexpr (kInstruction == Instruction::pairs) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(b.raw), "v"(a.raw));
  } else if constexpr (kInstruction == Instruction::vnni) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(b.raw), "v"(a.raw));
#elif HWY_TARGET == HWY_AVX2
  } else if constexpr (kInstruction == Instruction::vnni) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(b.raw), "x"(a.raw));
#endif
  } else {
    const hn::Repartition<int16_t, Floats> shorts;
    const auto pairs = hn::SatWidenMulPairwiseAdd(shorts, hn::BitCast(hn::Repartition<uint8_t, Floats>(), b),
                                                  hn::BitCast(hn::Repartition<int8_t, Floats>(), a));
    const auto quads = hn::WidenMulPairwiseAdd(Integers(), pairs, hn::Set(shorts, 1));
    sums = hn::BitCast(Floats(), hn::Add(hn::BitCast(Integers(), sums), quads));
#if HWY_ARCH_X86
    // Otherwise GCC makes all the products before it adds any, and runs out of registers.
    asm("" : "+v"(sums.raw));
#endif
  }
}

bool has_vnni() {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return __builtin_cpu_supports("avx512vnni");
#elif HWY_TARGET == HWY_AVX2
  return __builtin_cpu_supports("avxvnni");
#else
  return false;
#endif
}

bool reaches_pairs() { return HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3; }

int largest_unsigned_byte() { return has_vnni() ? 255 : 127; }

// The block starts at [row, column] of c, and fills the registers.
template <Instruction kInstruction, int kRows>
HWY_INLINE void multiply_block(const WordProduct& product, int64_t row, int64_t column) {
  float* c = product.c + row * kColumns + column;
  const auto place_of = [](int i) { return Whole{i / kVectors * kColumns + i % kVectors * kLanes}; };
  std::array<Vector, size_t{kRows} * kVectors> sums;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) sums[i] = product.accumulate ? place_of(i).load(c) : splat(0);

  const int64_t words = product.words;
  const uint32_t* b = product.b + column;
  for (const auto& [matrix, next] : product.a) {
    const uint32_t* ahead = next + row * words;
    for (const uint32_t *a = matrix + row * words, *end = a + words; a < end; ++a, b += kColumns, ahead += kRows) {
      __builtin_prefetch(ahead, 0, 2);
      std::array<Vector, kVectors> right;
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) right[j] = hn::BitCast(Floats(), hn::Load(Bits(), b + j * kLanes));
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i) {
        const Vector left = hn::BitCast(Floats(), hn::Set(Bits(), a[i * words]));
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j) add_products<kInstruction>(left, right[j], sums[i * kVectors + j]);
      }
    }
  }

#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) place_of(i).store(sums[i], c);
}

// Blocks are 6 rows tall, and the last one or two are 4.
template <Instruction kInstruction>
HWY_NOINLINE HWY_FLATTEN void multiply_with(const WordProduct product) {
  const int64_t in_sixes = product.rows - product.rows % 3 * 4;
  for (int64_t column = 0; column < kColumns; column += kVectors * kLanes) {
    for (int64_t row = 0; row < in_sixes; row += 6) multiply_block<kInstruction, 6>(product, row, column);
    for (int64_t row = in_sixes; row < product.rows; row += 4) multiply_block<kInstruction, 4>(product, row, column);
  }
}

void multiply_words(const WordProduct& product) {
  if (product.type == DType::f32) return multiply_with<Instruction::floats>(product);
  if (product.type == DType::bf16) return multiply_with<Instruction::pairs>(product);
  has_vnni() ? multiply_with<Instruction::vnni>(product) : multiply_with<Instruction::bytes>(product);
}

// Interleaving each row of a square with the one half a square below it, log2(side) times, transposes the square.
template <typename T>
void transpose_as(const T* from, int64_t rows, int64_t columns, T* to) {
  constexpr int64_t kSide = 16 / sizeof(T);
  const hn::FixedTag<T, kSide> tag;
  for (int64_t row = 0; row < rows; row += kSide) {
    for (int64_t column = 0; column < columns; column += kSide) {
      std::array<hn::Vec<decltype(tag)>, kSide> lines;
#pragma GCC unroll 16
      for (int64_t i = 0; i < kSide; ++i) lines[i] = hn::LoadU(tag, from + (row + i) * columns + column);
#pragma GCC unroll 4
      for (int64_t done = 1; done < kSide; done *= 2) {
        const auto before = lines;
#pragma GCC unroll 8
        for (int64_t i = 0; i < kSide / 2; ++i) {
          lines[2 * i] = hn::InterleaveLower(tag, before[i], before[i + kSide / 2]);
          lines[2 * i + 1] = hn::InterleaveUpper(tag, before[i], before[i + kSide / 2]);
        }
      }
#pragma GCC unroll 16
      for (int64_t i = 0; i < kSide; ++i) hn::StoreU(lines[i], tag, to + (column + i) * rows + row);
    }
  }
}

void transpose(const void* from, int64_t rows, int64_t columns, int64_t element_bytes, void* to) {
  const auto as = [&]<typename T>(T)
                      HWY_ATTR { transpose_as(static_cast<const T*>(from), rows, columns, static_cast<T*>(to)); };
  if (element_bytes == 1) return as(uint8_t());
  element_bytes == 2 ? as(uint16_t()) : as(uint32_t());
}

}  // namespace
}  // namespace mutoscope::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mutoscope::simd {

HWY_EXPORT(multiply_words);
HWY_EXPORT(reaches_pairs);
HWY_EXPORT(largest_unsigned_byte);
HWY_EXPORT(transpose);

void multiply_words(const WordProduct& product) { HWY_DYNAMIC_DISPATCH(multiply_words)(product); }

bool reaches_pairs() { return HWY_DYNAMIC_DISPATCH(reaches_pairs)(); }

int largest_unsigned_byte() { return HWY_DYNAMIC_DISPATCH(largest_unsigned_byte)(); }

void transpose(const void* from, int64_t rows, int64_t columns, int64_t element_bytes, void* to) {
  HWY_DYNAMIC_DISPATCH(transpose)(from, rows, columns, element_bytes, to);
}

}  // namespace mutoscope::simd
#endif
