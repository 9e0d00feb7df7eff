#pragma once

#include <vector>

#include "backends/eight_bit.h"

namespace mutoscope::eight_bit {

struct RoundedRow {
  std::vector<float> values;  // in whole blocks; the format holds each exactly
  float scale;
};

// The contract in plain code.
RoundedRow round_row(std::vector<float> row, DType format, Side side);
// A token, for a file's own integers.
RoundedRow round_for_stored(std::vector<float> row, int64_t rotation);

}  // namespace mutoscope::eight_bit
