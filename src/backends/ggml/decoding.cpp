#include "backends/ggml/decoding.h"

#include <array>
#include <bit>
#include <cfloat>
#include <cmath>

namespace mutoscope::ggml {
namespace {

// No operation of ggml reads single bytes, but Q8_0 is 32 signed bytes after an f16 scale. So the bytes are copied, two
// at a time, into blocks whose scale is 1. They are contiguous, and may start at an odd address.
Tensor signed_bytes(const Math& m, const Tensor& bytes) {
  constexpr int64_t kRow = 1024;  // One group of a GPU's threads decodes this many.
  constexpr int64_t kWords = 16;  // in a block
  const int64_t lead = std::bit_cast<int64_t>(bytes.data()) % 2;
  const int64_t count = ceil_div(lead + bytes.count(), 2);
  const int64_t rows = ceil_div(2 * count, kRow);
  const Tensor words = m.empty({rows * kRow / 2}, DType::f16);
  m.copy(Tensor({bytes.memory(), bytes.data() - lead}, {count}, DType::f16, Place::device), words.slice(0, 0, count));

  const Tensor blocks = m.empty({words.count() / kWords, 1 + kWords}, DType::f16);
  m.fill(blocks.select(1, 0), 1);
  m.copy(words.reshape({blocks.size(0), kWords}), blocks.slice(1, 1, 1 + kWords));
  const Tensor values =
      m.gather(reinterpreted(blocks, {rows, blocks.bytes() / rows}, DType::u8), m.range(0, rows), DType::q8_0);
  return values.flatten(0).slice(0, lead, lead + bytes.count()).reshape(bytes.shape());
}

Tensor unsigned_bytes(const Math& m, const Tensor& bytes) {
  const Tensor values = signed_bytes(m, bytes);
  return m.subtract(values, m.affine(m.map(ggml_floor, m.affine(values, 1.0F / 256)), 256), values);
}

// It takes x [rows, count] to its digits [rows, 2 * count].
Tensor two_digits(const Math& m, const Tensor& x, int64_t base, bool high_first = false) {
  const Tensor digits = m.empty({x.size(0), x.size(1), 2});
  const Tensor high = m.quotient(x, base);
  m.copy(high, digits.select(2, high_first ? 0 : 1));
  m.copy(m.subtract(x, m.affine(high, static_cast<float>(base))), digits.select(2, high_first ? 1 : 0));
  return digits.flatten(1);
}

// It reads whole numbers as the bits of a 16-bit type.
Tensor from_bits(const Math& m, const Tensor& bits, DType dtype) {
  return m.packed(reinterpreted(m.packed(bits, DType::i32), {bits.size(0), bits.size(1), 2}, dtype).select(2, 0));
}

// A code's sign, exponent and fraction move to their places in an f16, whose own bias is then taken off. That gets the
// subnormals right too.
Tensor small_floats(const Math& m, const Tensor& codes, int exponent_bits, int fraction_bits) {
  const int sign = 1 << (exponent_bits + fraction_bits);
  const int shift = 1 << (10 - fraction_bits);
  const Tensor bits = m.affine(m.quotient(codes, sign), static_cast<float>(0x8000 - sign * shift));
  m.add(bits, m.affine(codes, static_cast<float>(shift)), bits);
  return m.affine(from_bits(m, bits, DType::f16), std::ldexp(1.0F, 16 - (1 << (exponent_bits - 1))));
}

// E4M3's NaN comes out as 480, beyond its largest number, 448. Only that overflows here, and infinity times 0 is NaN.
Tensor e4m3_floats(const Math& m, const Tensor& bytes) {
  const Tensor values = small_floats(m, unsigned_bytes(m, bytes), 4, 3);
  return m.add(values, m.affine(m.affine(values, FLT_MAX / 464), 0), values);
}

Tensor levels_of(const Math& m, const EncodedPart& part) {
  const Tensor indexes = two_digits(m, unsigned_bytes(m, part.codes), 16);
  if (part.top_bits)
    m.add(indexes, m.affine(two_digits(m, two_digits(m, unsigned_bytes(m, part.top_bits), 16), 4), 16), indexes);
  return m.gather(part.levels.unsqueeze(1), indexes.flatten(0)).reshape(indexes.shape());
}

Tensor numbers_of(const Math& m, const EncodedPart& part) {
  if (part.levels) return levels_of(m, part);
  switch (part.dtype) {
    case DType::i8: return signed_bytes(m, part.codes);
    case DType::f8_e4m3: return e4m3_floats(m, part.codes);
    case DType::f8_e5m2: return small_floats(m, unsigned_bytes(m, part.codes), 5, 2);
    case DType::e2m1: return small_floats(m, two_digits(m, unsigned_bytes(m, part.codes), 16, true), 2, 1);
    case DType::i4: {
      const Tensor codes = two_digits(m, unsigned_bytes(m, part.codes), 16);
      return m.subtract(codes, m.affine(m.quotient(codes, 8), 16), codes);
    }
    default: return m.gather(part.codes, m.range(0, part.rows()), part.dtype);
  }
}

// The result is [rows, groups].
Tensor group_scales_of(const Math& m, const EncodedPart& part) {
  const Tensor& bytes = part.group_scales;
  if (part.scale_type == DType::f8_e4m3) return e4m3_floats(m, bytes);
  if (part.scale_type == DType::f8_e8m0) return from_bits(m, m.affine(unsigned_bytes(m, bytes), 128), DType::bf16);
  return reinterpreted(bytes, {bytes.size(0), bytes.size(1) / size_of(DType::f32)}, DType::f32);
}

// This is `quantized::convrot_butterfly`, in place on all fours of values that are `distance` apart.
void butterflies(const Math& m, const Tensor& values, int64_t distance) {
  const Tensor fours = values.reshape({values.count() / (4 * distance), 4, distance});
  const auto [a, b, c, d] = std::array{fours.select(1, 0), fours.select(1, 1), fours.select(1, 2), fours.select(1, 3)};
  const Tensor first_sum = m.add(a, b);
  const Tensor first_difference = m.subtract(a, b);
  const Tensor second_sum = m.add(c, d);
  const Tensor second_difference = m.subtract(c, d);
  m.add(first_sum, second_difference, a);
  m.subtract(first_sum, second_difference, b);
  m.add(second_sum, first_difference, c);
  m.subtract(second_sum, first_difference, d);
}

void dequantize_slice(const Math& m, const EncodedPart& part, const Tensor& y) {
  Tensor values = numbers_of(m, part);
  if (part.group_scales) {
    const Tensor groups = values.unflatten(1, {values.size(1) / part.group, part.group});
    m.multiply(groups, group_scales_of(m, part).slice(1, 0, groups.size(1)).unsqueeze(2), groups);
  }
  // A sum with 1.5 * 2^23 has no bits left for a fraction.
  if (part.levels) values = m.affine(m.affine(m.clamp(values, -127, 127), 1, 0x1.8p23F), 1, -0x1.8p23F);
  if (part.row_factors) m.multiply(values, part.row_factors.unsqueeze(1), values);
  for (int64_t distance = 1; distance < part.rotation; distance *= 4) butterflies(m, values, distance);
  const Tensor own = slice(values, 1, {part.skipped, y.size(1)});
  if (part.column_factors) m.multiply(own, part.column_factors, own);
  m.copy(own, y);
}

}  // namespace

void dequantize(const Math& m, const EncodedPart& part, const Tensor& y) {
  for (const Span rows : spans_of(part.rows(), m.limits().slice / part.codes_in_a_row())) {
    EncodedPart own = part;
    for (Tensor* by_row : {&own.codes, &own.top_bits, &own.group_scales, &own.row_factors})
      *by_row = slice(*by_row, 0, rows);
    dequantize_slice(m, own, slice(y, 0, rows));
  }
}

}  // namespace mutoscope::ggml
