#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "core/quantized.h"

// All code in this folder runs on the GPU, and on the CPU in the tests.
// An array stays in registers only if its loops are unrolled.
#ifdef __CUDA_ARCH__
#define MUTOSCOPE_UNROLL _Pragma("unroll 8")
#else
#define MUTOSCOPE_UNROLL
#endif

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are host functions
namespace mutoscope::cuda {

// A thread works on this many channels at once: 16 bytes of a 16-bit type.
constexpr int kVector = 8;

struct Vector {
  MUTOSCOPE_INLINE float& operator[](int i) { return values[i]; }
  MUTOSCOPE_INLINE float operator[](int i) const { return values[i]; }

  float values[kVector];
};

template <typename Element>
MUTOSCOPE_INLINE Vector vector_of(const Element& element) {
  Vector result;
  MUTOSCOPE_UNROLL
  for (int i = 0; i < kVector; ++i) result[i] = element(i);
  return result;
}

MUTOSCOPE_INLINE Vector operator+(const Vector& a, const Vector& b) {
  return vector_of([&](int i) { return a[i] + b[i]; });
}

MUTOSCOPE_INLINE Vector operator-(const Vector& a, const Vector& b) {
  return vector_of([&](int i) { return a[i] - b[i]; });
}

MUTOSCOPE_INLINE Vector operator*(const Vector& a, const Vector& b) {
  return vector_of([&](int i) { return a[i] * b[i]; });
}

MUTOSCOPE_INLINE Vector all(float value) {
  return vector_of([value](int) { return value; });
}

// What one instruction loads or stores.
struct alignas(16) Words {
  uint32_t words[4];
};

template <typename To, typename From>
MUTOSCOPE_INLINE To same_bits(const From& from) {
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof to);
  return to;
}

// Converting two values at once is four times as fast as converting each.
MUTOSCOPE_INLINE Words narrowed(const Vector& x, DType dtype) {
  Words packed;
  if (dtype == DType::bf16) {
    MUTOSCOPE_UNROLL
    for (int i = 0; i < kVector; i += 2)
      packed.words[i / 2] = same_bits<uint32_t>(__floats2bfloat162_rn(x[i], x[i + 1]));
  } else {
    MUTOSCOPE_UNROLL
    for (int i = 0; i < kVector; i += 2) packed.words[i / 2] = same_bits<uint32_t>(__floats2half2_rn(x[i], x[i + 1]));
  }
  return packed;
}

MUTOSCOPE_INLINE uint16_t half_word(const Words& packed, int i) {
  return static_cast<uint16_t>(packed.words[i / 2] >> (i % 2 * 16));
}

MUTOSCOPE_INLINE float bf16_value(uint16_t bits) { return same_bits<float>(uint32_t{bits} << 16); }
MUTOSCOPE_INLINE float f16_value(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }

MUTOSCOPE_INLINE Vector widened(const Words& packed, DType dtype) {
  if (dtype == DType::bf16) return vector_of([&](int i) { return bf16_value(half_word(packed, i)); });
  return vector_of([&](int i) { return f16_value(half_word(packed, i)); });
}

MUTOSCOPE_INLINE Vector rounded(const Vector& x, DType dtype) {
  return dtype == DType::f32 ? x : widened(narrowed(x, dtype), dtype);
}

// Where a thread is in a row, and how many of its vector's channels the row has.
struct Columns {
  MUTOSCOPE_INLINE Columns shifted(int by) const { return {first + by, count}; }

  int first;
  int count;
};

MUTOSCOPE_INLINE Columns columns_from(int first, int width) {
  return {first, width - first < kVector ? width - first : kVector};
}

// Elements of any compute type. Each access checks its own alignment, so no view is too awkward.
struct Row {
  MUTOSCOPE_INLINE explicit operator bool() const { return data != nullptr; }

  MUTOSCOPE_INLINE float operator[](int column) const {
    if (dtype == DType::f32) return *reinterpret_cast<const float*>(address(column));
    const uint16_t bits = *reinterpret_cast<const uint16_t*>(address(column));
    return dtype == DType::bf16 ? bf16_value(bits) : f16_value(bits);
  }

  // Channels past the count are 0.
  MUTOSCOPE_INLINE Vector load(Columns columns) const {
    if (!is_whole(columns)) {
      return vector_of([&](int i) { return i < columns.count ? (*this)[columns.first + i] : 0.0F; });
    }
    const auto* words = reinterpret_cast<const Words*>(address(columns.first));
    const Words low = words[0];
    if (dtype != DType::f32) return widened(low, dtype);
    const Words high = words[1];
    return vector_of([&](int i) { return same_bits<float>(i < 4 ? low.words[i % 4] : high.words[i % 4]); });
  }

  MUTOSCOPE_INLINE void store(Columns columns, const Vector& x) const {
    auto* words = reinterpret_cast<Words*>(address(columns.first));
    if (dtype == DType::f32 && is_whole(columns)) {
      const auto bits = [&x](int i) { return same_bits<uint32_t>(x[i]); };
      words[0] = {{bits(0), bits(1), bits(2), bits(3)}};
      words[1] = {{bits(4), bits(5), bits(6), bits(7)}};
    } else if (dtype == DType::f32) {
      MUTOSCOPE_UNROLL
      for (int i = 0; i < kVector; ++i) {
        if (i < columns.count) *reinterpret_cast<float*>(address(columns.first + i)) = x[i];
      }
    } else if (const Words packed = narrowed(x, dtype); is_whole(columns)) {
      words[0] = packed;
    } else {
      MUTOSCOPE_UNROLL
      for (int i = 0; i < kVector; ++i) {
        if (i < columns.count) *reinterpret_cast<uint16_t*>(address(columns.first + i)) = half_word(packed, i);
      }
    }
  }

  MUTOSCOPE_INLINE void prefetch([[maybe_unused]] Columns columns) const {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.L2 [%0];" ::"l"(address(columns.first)));
#endif
  }

  MUTOSCOPE_INLINE Row moved(int64_t bytes) const { return {data + bytes, step, dtype, known_whole}; }
  MUTOSCOPE_INLINE std::byte* address(int column) const { return data + column * step; }

  MUTOSCOPE_INLINE bool is_whole(Columns columns) const {
    if (known_whole) return true;
    return columns.count == kVector && step == (dtype == DType::f32 ? 4 : 2) &&
           reinterpret_cast<uintptr_t>(address(columns.first)) % sizeof(Words) == 0;
  }

  std::byte* data;  // null if the operand is absent
  int64_t step;     // in bytes
  DType dtype;
  bool known_whole;  // see layouts.h
};

MUTOSCOPE_INLINE Row row_at(float* values) { return {reinterpret_cast<std::byte*>(values), sizeof(float), DType::f32}; }

// A tensor's rows, numbered over all of its other axes. Row numbers and addresses have 64 bits. Columns have 32, which
// saves registers.
struct Rows {
  static constexpr int kMostAxes = 7;

  MUTOSCOPE_INLINE Row operator[](int64_t index) const {
    int64_t offset = 0;
    for (int axis = axes - 1; axis > 0; --axis) {
      offset += index % sizes[axis] * strides[axis];
      index /= sizes[axis];
    }
    return first.moved(offset + index * strides[0]);
  }

  Row first;
  int axes;
  int64_t sizes[kMostAxes];
  int64_t strides[kMostAxes];  // in bytes
};

}  // namespace mutoscope::cuda
// NOLINTEND(modernize-avoid-c-arrays)
