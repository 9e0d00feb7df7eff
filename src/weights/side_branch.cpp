#include "weights/side_branch.h"

#include <algorithm>

namespace mutoscope {
namespace {

DType held_type_of(const Tensor& values) { return is_compute_type(values.dtype()) ? values.dtype() : DType::f32; }

}  // namespace

Tensor SideFactors::gate(float strength) const {
  return ops_.table({rank()}, [&](std::span<float> values) {
    std::ranges::transform(outline_.scales, values.begin(), [strength](float scale) { return strength * scale; });
  });
}

std::unique_ptr<Packed> SideFactors::down(DType dtype) {
  return assemble(outline_.down, held_down_, {rank(), shape_[1]}, dtype);
}

std::unique_ptr<Packed> SideFactors::up(DType dtype) {
  return assemble(outline_.up, held_up_, {shape_[0], rank()}, dtype);
}

void SideFactors::release() {
  held_down_.clear();
  held_up_.clear();
}

int64_t SideFactors::bytes(bool is_copied) const {
  int64_t total = 0;
  for (const std::vector<Tile>* tiles : {&outline_.down, &outline_.up}) {
    for (const Tile& tile : *tiles)
      total += is_copied && is_compute_type(tile.values.dtype())
                   ? 0
                   : tile.values.count() * size_of(held_type_of(tile.values));
  }
  return total;
}

std::unique_ptr<Packed> SideFactors::assemble(const std::vector<Tile>& tiles, std::vector<Tensor>& held, Shape shape,
                                              DType dtype) {
  if (held.size() < tiles.size()) {
    std::vector<Tensor> read;
    for (const Tile& tile : tiles) {
      const Tensor values = is_compute_type(tile.values.dtype()) ? tile.values : convert(tile.values, DType::f32);
      read.push_back(outline_.source.is_mapped() ? ops_.upload(values, values.dtype())
                                                 : ops_.backend().to_device(values));
    }
    outline_.source.finish_reading();
    held = std::move(read);
  }
  const Tensor matrix = ops_.empty(std::move(shape), dtype);
  int64_t covered = 0;
  for (const Tensor& values : held) covered += values.count();
  if (covered < matrix.count()) ops_.clear(matrix);
  for (size_t i = 0; i < tiles.size(); ++i)
    ops_.copy(held[i], block_of(matrix, {tiles[i].row, held[i].size(0)}, {tiles[i].column, held[i].size(1)}));
  return ops_.backend().adopt_matrix(matrix);
}

}  // namespace mutoscope
