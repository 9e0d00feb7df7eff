#include "weights/layout.h"

#include <algorithm>
#include <stdexcept>

namespace mutoscope {
namespace {

int64_t width_of(const Shape& shape) { return element_count({shape.begin() + 1, shape.end()}); }

int64_t total_of(const std::vector<Span>& runs) {
  int64_t count = 0;
  for (const Span& run : runs) count += run.count;
  return count;
}

bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data()) % size_of(tensor.dtype()) == 0;
}

}  // namespace

Piece Piece::whole(std::string name, Shape shape, int64_t destination) {
  const Span rows{0, shape.at(0)};
  const Span columns{0, width_of(shape)};
  return {std::move(name), std::move(shape), {rows}, {columns}, destination};
}

Piece Piece::shared(std::string name, const Share& rows, const Share& columns, int64_t destination) {
  return {std::move(name),
          {rows.whole, columns.whole},
          {{rows.start, rows.count}},
          {{columns.start, columns.count}},
          destination};
}

Piece Piece::shared(std::string name, const Share& rows, int64_t destination) {
  return {std::move(name), {rows.whole}, {{rows.start, rows.count}}, {{0, 1}}, destination};
}

int64_t Piece::row_count() const { return total_of(rows); }

int64_t Piece::column_count() const { return total_of(columns); }

bool Piece::lacks_columns() const { return column_count() < width_of(shape); }

Shape shape_of(const Layout& layout) {
  std::vector<Span> destinations;
  for (const Piece& piece : layout) {
    if (piece.column_count() != layout[0].column_count()) throw std::logic_error(piece.name + " differs in width");
    destinations.push_back({piece.destination, piece.row_count()});
  }
  std::ranges::sort(destinations, {}, &Span::start);
  int64_t rows = 0;
  for (const Span& destination : destinations) {
    if (destination.start != rows)
      throw std::logic_error("the pieces with " + layout[0].name + " overlap or leave a gap");
    rows += destination.count;
  }
  return {rows, layout.at(0).column_count()};
}

Tensor lay_out(const Layout& layout, const PieceSource& source) {
  const Shape shape = shape_of(layout);
  std::vector<Tensor> wholes(layout.size());
  std::ranges::transform(layout, wholes.begin(), [&source](const Piece& piece) {
    return source(piece).reshape({piece.shape[0], width_of(piece.shape)});
  });
  const DType stored = wholes[0].dtype();
  const bool keeps_type =
      is_compute_type(stored) && std::ranges::all_of(wholes, [stored](const Tensor& t) { return t.dtype() == stored; });
  const bool is_one_block = layout.size() == 1 && layout[0].rows.size() == 1 && layout[0].columns.size() == 1;
  if (keeps_type && is_one_block && is_aligned(wholes[0]))
    return block_of(wholes[0], layout[0].rows[0], layout[0].columns[0]);

  Tensor weight = Tensor::empty(shape, keeps_type ? stored : DType::f32);
  for (size_t i = 0; i < layout.size(); ++i) {
    for (int64_t row = layout[i].destination; const Span& rows : layout[i].rows) {
      for (int64_t column = 0; const Span& columns : layout[i].columns) {
        copy_elements(block_of(wholes[i], rows, columns), block_of(weight, {row, rows.count}, {column, columns.count}));
        column += columns.count;
      }
      row += rows.count;
    }
  }
  return weight;
}

}  // namespace mutoscope
