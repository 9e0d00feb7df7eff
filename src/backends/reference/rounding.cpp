#include "backends/reference/rounding.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/encoded.h"

namespace mutoscope::eight_bit {
namespace {

void rotate(std::vector<float>& row) {
  row.resize(round_up(std::ssize(row), kBlock));
  for (size_t i = 0; i < row.size(); ++i) row[i] *= (kFlips >> i % kBlock & 1) != 0 ? -1.0F : 1.0F;
  for (size_t distance = 1; distance < kBlock; distance *= 2) {
    for (size_t i = 0; i < row.size(); ++i) {
      if ((i & distance) == 0)
        row[i + distance] = std::exchange(row[i], row[i] + row[i + distance]) - row[i + distance];
    }
  }
}

float nearest(float value, DType format) {
  if (format == DType::i8) return std::nearbyint(value);
  std::byte bits{};
  narrow(&value, 1, &bits, format, 1);
  widen(&bits, format, 1, 1, &value);
  return value;
}

RoundedRow rounded(std::vector<float> row, DType format, bool covers_pairs, float growth) {
  float bound = kLeastBound;
  const auto cover = [&bound](float value) { bound = std::isnan(value) ? value : std::max(bound, std::abs(value)); };
  std::ranges::for_each(row, cover);
  for (size_t i = 0; covers_pairs && i < row.size(); i += 2) cover(row[i] + row[i + 1]);
  const float factor = largest_of(format) / bound;
  for (float& value : row) value = std::isfinite(bound) ? nearest(value * factor, format) : 0;
  return {std::move(row), bound / (largest_of(format) * growth)};
}

}  // namespace

RoundedRow round_row(std::vector<float> row, DType format, Side side) {
  rotate(row);
  const bool weights = side == Side::weights;
  return rounded(std::move(row), format, weights && format == DType::i8, weights ? kBlock : 1);
}

RoundedRow round_for_stored(std::vector<float> row, int64_t rotation) {
  convrot(row, rotation);
  row.resize(round_up(std::ssize(row), kBlock));
  return rounded(std::move(row), DType::i8, true, 1);
}

}  // namespace mutoscope::eight_bit
