#include "families/h3/networks/tiles.h"

#include "layers/blending.h"

namespace mutoscope::h3 {

std::vector<Span> tiles_along(int64_t latents) {
  constexpr int64_t kSide = 16;
  constexpr int64_t kLeastOverlap = 4;
  constexpr int64_t kLongestStep = kSide - kLeastOverlap;
  if (latents <= kSide) return {{0, latents}};
  // The overlaps share out what the tiles have to spare, and the first ones get what is left over.
  const int64_t joins = ceil_div(latents - kSide, kLongestStep);
  const int64_t spare = kSide + joins * kLongestStep - latents;
  std::vector<Span> tiles{{0, kSide}};
  for (int64_t join = 0; join < joins; ++join)
    tiles.push_back({tiles.back().start + kLongestStep - spare / joins - (join < spare % joins ? 1 : 0), kSide});
  return tiles;
}

// Each tile fades in from its neighbours as they were coded, and later tiles overwrite the ends of earlier ones.
Tensor stitched(int64_t height, int64_t width, int64_t scale, const RowCoder& coder) {
  const std::vector<Span> rows = tiles_along(height);
  const std::vector<Span> columns = tiles_along(width);
  const auto overlap_at = [scale](const std::vector<Span>& tiles, size_t i) {
    return (tiles[i - 1].stop() - tiles[i].start) * scale;
  };
  Tensor clip;
  std::vector<Tensor> above;
  for (size_t i = 0; i < rows.size(); ++i) {
    std::vector<Tensor> row = coder(rows[i]);
    if (!clip) clip = Tensor::empty({row[0].size(0), height * scale, width * scale, row[0].size(3)});
    for (size_t j = 0; j < columns.size(); ++j) {
      const Tensor tile = clip.slice(1, rows[i].start * scale, rows[i].stop() * scale)
                              .slice(2, columns[j].start * scale, columns[j].stop() * scale);
      copy_elements(row[j], tile);
      if (i > 0) blend(above[j], tile, 1, overlap_at(rows, i));
      if (j > 0) blend(row[j - 1], tile, 2, overlap_at(columns, j));
    }
    above = std::move(row);
  }
  return clip;
}

}  // namespace mutoscope::h3
