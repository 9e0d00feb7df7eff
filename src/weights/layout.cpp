#include "weights/layout.h"

#include <algorithm>
#include <stdexcept>

namespace mutoscope {
namespace {

int64_t column_count(const Shape& shape) { return element_count({shape.begin() + 1, shape.end()}); }

Tensor run_of(const Piece& piece, const Span& rows, const Tensor& whole) {
  return whole.reshape({piece.shape[0], column_count(piece.shape)})
      .slice(0, rows.start, rows.start + rows.count)
      .slice(1, piece.columns.start, piece.columns.start + piece.columns.count);
}

bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data()) % size_of(tensor.dtype()) == 0;
}

}  // namespace

Piece Piece::whole(std::string name, Shape shape, int64_t destination) {
  const Span rows{0, shape.at(0)};
  const Span columns{0, column_count(shape)};
  return {std::move(name), std::move(shape), {rows}, columns, destination};
}

int64_t Piece::row_count() const {
  int64_t count = 0;
  for (const Span& run : rows) count += run.count;
  return count;
}

Shape shape_of(const Layout& layout) {
  std::vector<Span> destinations;
  for (const Piece& piece : layout) {
    if (piece.columns.count != layout[0].columns.count) throw std::logic_error(piece.name + " differs in width");
    destinations.push_back({piece.destination, piece.row_count()});
  }
  std::ranges::sort(destinations, {}, &Span::start);
  int64_t rows = 0;
  for (const Span& destination : destinations) {
    if (destination.start != rows)
      throw std::logic_error("the pieces with " + layout[0].name + " overlap or leave a gap");
    rows += destination.count;
  }
  return {rows, layout.at(0).columns.count};
}

Tensor lay_out(const Layout& layout, const PieceSource& source) {
  const Shape shape = shape_of(layout);
  std::vector<Tensor> wholes(layout.size());
  std::ranges::transform(layout, wholes.begin(), source);
  const DType stored = wholes[0].dtype();
  const bool keeps_type =
      is_compute_type(stored) && std::ranges::all_of(wholes, [stored](const Tensor& t) { return t.dtype() == stored; });
  if (keeps_type && layout.size() == 1 && layout[0].rows.size() == 1 && is_aligned(wholes[0])) {
    return run_of(layout[0], layout[0].rows[0], wholes[0]);
  }

  Tensor weight = Tensor::empty(shape, keeps_type ? stored : DType::f32);
  for (size_t i = 0; i < layout.size(); ++i) {
    for (int64_t row = layout[i].destination; const Span& rows : layout[i].rows) {
      copy_elements(run_of(layout[i], rows, wholes[i]), weight.slice(0, row, row + rows.count));
      row += rows.count;
    }
  }
  return weight;
}

}  // namespace mutoscope
