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

}  // namespace mutoscope::eight_bit
