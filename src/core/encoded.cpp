#include "core/encoded.h"

#include <algorithm>

#include "core/quantized.h"

namespace mutoscope {
namespace {

const uint8_t* row_of(const Tensor& bytes, int64_t row) {
  return bytes ? reinterpret_cast<const uint8_t*>(bytes.row(row)) : nullptr;
}

void look_up_levels(const EncodedPart& part, int64_t row, std::span<float> values) {
  const uint8_t* codes = row_of(part.codes, row);
  const uint8_t* top_bits = row_of(part.top_bits, row);
  const float* levels = part.levels.floats().data();
  for (unsigned i = 0; i < values.size(); ++i) values[i] = levels[quantized::level_index(codes, top_bits, i)];
}

void scale_groups(const EncodedPart& part, int64_t row, std::span<float> values) {
  const uint8_t* scales = row_of(part.group_scales, row);
  for (int64_t group = 0; group < std::ssize(values) / part.group; ++group) {
    const float scale = quantized::group_scale(part.scale_type, scales, group);
    for (float& value : values.subspan(group * part.group, part.group)) value *= scale;
  }
}

}  // namespace

int64_t EncodedPart::bytes() const {
  int64_t total = 0;
  for (const Tensor* held : {&codes, &top_bits, &levels, &group_scales, &row_factors, &column_factors})
    total += *held ? held->bytes() : 0;
  return total;
}

void decode_codes(const EncodedPart& part, int64_t row, std::span<float> values) {
  if (part.levels) {
    look_up_levels(part, row, values);
  } else {
    quantized::decode(part.codes.row(row), part.dtype, 0, std::ssize(values), values.data());
  }
  if (part.group_scales) scale_groups(part, row, values);
  if (part.levels) std::ranges::transform(values, values.begin(), [](float x) { return quantized::nearest_int8(x); });
}

std::span<float> decode_row(const EncodedPart& part, int64_t row, int64_t columns, std::span<float> values,
                            decltype(&convrot) rotate) {
  decode_codes(part, row, values);
  if (part.row_factors) {
    for (const float factor = part.row_factors.floats()[row]; float& value : values) value *= factor;
  }
  rotate(values, part.rotation);
  const std::span<float> own = values.subspan(part.skipped, columns);
  if (part.column_factors) std::ranges::transform(own, part.column_factors.floats(), own.begin(), std::multiplies());
  return own;
}

void convrot(std::span<float> row, int64_t group) {
  for (int64_t distance = 1; distance < group; distance *= 4) {
    for (int64_t start = 0; start < std::ssize(row); start += 4 * distance) {
      float* first = &row[start];
      for (int64_t i = 0; i < distance; ++i)
        quantized::convrot_butterfly(first[i], first[i + distance], first[i + 2 * distance], first[i + 3 * distance]);
    }
  }
}

}  // namespace mutoscope
