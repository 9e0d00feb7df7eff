#include "families/magi/networks/tiles.h"

#include <algorithm>
#include <vector>

#include "layers/blending.h"

namespace mutoscope::magi {
namespace {

// These sizes are in latents.
constexpr int64_t kSide = 32;
constexpr int64_t kOverlap = 8;
constexpr int64_t kStep = kSide - kOverlap;

struct Direction {
  int64_t input_scale;  // One latent spans this many cells along each side.
  int64_t output_scale;
  bool blended_neighbours;
};

// The result is a view of the clip from `row` and `column` on, up to `side` each way. All three count latents.
Tensor square_of(const Tensor& clip, int64_t row, int64_t column, int64_t side, int64_t scale) {
  return clip.slice(1, row * scale, std::min((row + side) * scale, clip.size(1)))
      .slice(2, column * scale, std::min((column + side) * scale, clip.size(2)));
}

Tensor code_tiles(const Tensor& clip, const TileCoder& coder, const Direction& direction) {
  const auto [in, out, blended_neighbours] = direction;
  const int64_t rows = clip.size(1) / in;
  const int64_t columns = clip.size(2) / in;
  Tensor result;
  std::vector<Tensor> latest(ceil_div(columns, kStep));  // Each column of tiles keeps its latest tile here.
  for (int64_t row = 0; row < rows; row += kStep) {
    for (int64_t column = 0; column < columns; column += kStep) {
      const Tensor coded = coder(square_of(clip, row, column, kSide, in));
      const Shape shape{coded.size(0), rows * out, columns * out, coded.size(3)};
      if (!result) result = coded.is_placeholder() ? Tensor::placeholder(shape) : Tensor::empty(shape);
      if (coded.is_placeholder()) continue;
      const Tensor tile = convert(coded, DType::f32);
      if (row > 0) blend(latest[column / kStep], tile, 1, kOverlap * out);
      if (column > 0) blend(latest[column / kStep - 1], tile, 2, kOverlap * out);
      latest[column / kStep] = blended_neighbours ? tile : coded;
      copy_elements(square_of(tile, 0, 0, kStep, out), square_of(result, row, column, kStep, out));
    }
  }
  return result;
}

}  // namespace

Tensor encode_tiles(const Tensor& pixels, const TileCoder& encoder) {
  return code_tiles(pixels, encoder, {kSpaceStride, 1, true});
}

Tensor decode_tiles(const Tensor& latents, const TileCoder& decoder) {
  return code_tiles(latents, decoder, {1, kSpaceStride, false});
}

}  // namespace mutoscope::magi
