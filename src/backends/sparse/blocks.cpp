#include "backends/sparse/blocks.h"

#include <numeric>

namespace mutoscope::sparse {

std::vector<int32_t> indexes_below(int64_t count) {
  std::vector<int32_t> indexes(count);
  std::iota(indexes.begin(), indexes.end(), 0);
  return indexes;
}

Blocks Blocks::consecutive(int64_t rows) {
  Blocks blocks;
  blocks.add_consecutive(rows);
  return blocks;
}

Blocks Blocks::cubes(const AttentionSite& site) {
  constexpr int64_t kSide = 4;
  Blocks blocks;
  for (const Conditioning& run : site.conditioning) blocks.add_consecutive(run.tokens);
  const int64_t first = std::ssize(blocks.rows_);
  const Shape& grid = site.grid;
  const auto add_cube = [&](int64_t start, int64_t top, int64_t left) {
    for (int64_t frame = start; frame < std::min(start + kSide, grid[0]); ++frame) {
      for (int64_t row = top; row < std::min(top + kSide, grid[1]); ++row) {
        for (int64_t column = left; column < std::min(left + kSide, grid[2]); ++column)
          blocks.rows_.push_back(static_cast<int32_t>(first + (frame * grid[1] + row) * grid[2] + column));
      }
    }
    blocks.starts_.push_back(std::ssize(blocks.rows_));
  };
  for (int64_t start = 0; start < grid[0]; start += kSide) {
    for (int64_t top = 0; top < grid[1]; top += kSide) {
      for (int64_t left = 0; left < grid[2]; left += kSide) add_cube(start, top, left);
    }
  }
  return blocks;
}

void Blocks::add_consecutive(int64_t count) {
  for (int64_t i = 1; i <= count; ++i) {
    rows_.push_back(static_cast<int32_t>(rows_.size()));
    if (i % kBlock == 0 || i == count) starts_.push_back(std::ssize(rows_));
  }
}

}  // namespace mutoscope::sparse
