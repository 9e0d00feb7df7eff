#include "families/ltx2/networks/pixel_noise.h"

#include <vector>

#include "core/noise.h"

namespace mutoscope::ltx2 {
namespace {

constexpr int64_t kColours = 3;

// The result has a generator at the start of each colour's frames.
std::vector<Noise> generators_by_colour(const Ops& ops, int64_t frames, int64_t frame_pixels) {
  std::vector<Noise> generators(kColours, Noise(0));
  for (int64_t colour = 1; colour < kColours; ++colour) {
    generators[colour] = generators[colour - 1];
    for (int64_t frame = 0; frame < frames; ++frame) {
      ops.check_for_stop();
      generators[colour].skip(frame_pixels);
    }
  }
  return generators;
}

// The generator passes one colour of one frame, and the tile's values go to that colour's channels of `patches`.
void draw_colour(Noise& noise, const Shape& grid, int64_t side, const Tile& tile, std::span<float> patches) {
  constexpr int64_t kRun = 16;  // Normal values are made in runs of this length, which can't be split.
  const auto& [rows, columns] = tile;
  const int64_t width = grid[2] * side;
  const int64_t left = columns.start * side / kRun * kRun;
  const int64_t right = round_up(columns.stop() * side, kRun);
  noise.skip(rows.start * side * width);
  for (int64_t y = 0; y < rows.count * side; ++y) {
    noise.skip(left);
    const Tensor line = noise.normal({right - left});
    noise.skip(width - right);
    const std::span<const float> values = line.floats().subspan(columns.start * side - left);
    for (int64_t column = 0; column < columns.count; ++column) {
      const int64_t first = (y / side * columns.count + column) * kColours * side * side + y % side;
      for (int64_t x = 0; x < side; ++x) patches[first + x * side] = values[column * side + x];
    }
  }
  noise.skip((grid[1] - rows.stop()) * side * width);
}

}  // namespace

Frames patches_of_noise(const Ops& ops, const Shape& grid, int64_t side, const Tile& tile) {
  return [&ops, grid, side, tile, generators = std::vector<Noise>()]() mutable {
    return ops.table({tile[0].count, tile[1].count, kColours * side * side}, [&](std::span<float> patches) {
      if (generators.empty()) generators = generators_by_colour(ops, grid[0], grid[1] * grid[2] * side * side);
      for (int64_t colour = 0; colour < kColours; ++colour)
        draw_colour(generators[colour], grid, side, tile, patches.subspan(colour * side * side));
    });
  };
}

}  // namespace mutoscope::ltx2
