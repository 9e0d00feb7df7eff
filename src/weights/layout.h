#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "ranks/share.h"

namespace mutoscope {

// Part of one checkpoint tensor, and where it goes in a resident weight. Tensors count as matrices: the first axis
// gives the rows and all the others the columns, so a bias takes the same rows as its matrix.
struct Piece {
  static Piece whole(std::string name, Shape shape, int64_t destination = 0);
  // One rank's part of a matrix, or of a vector.
  static Piece shared(std::string name, const Share& rows, const Share& columns, int64_t destination = 0);
  static Piece shared(std::string name, const Share& rows, int64_t destination = 0);

  int64_t row_count() const;
  int64_t column_count() const;
  // Whether a matmul with it is only part of a sum.
  bool lacks_columns() const;

  std::string name;
  Shape shape;                // of the whole tensor in the checkpoint
  std::vector<Span> rows;     // the row map: these runs, in this order
  std::vector<Span> columns;  // likewise
  int64_t destination;        // the weight's row that the first run goes to
};

// A weight is its pieces, which are equally wide and together fill its rows.
using Layout = std::vector<Piece>;

// [rows, columns]
Shape shape_of(const Layout& layout);

// The whole tensor that a piece is cut from, on the host, of any type.
using PieceSource = std::function<Tensor(const Piece&)>;

// Builds a weight on the host, with contiguous rows in a compute type. It touches only what the pieces name, and is a
// view of the source where that will do.
Tensor lay_out(const Layout& layout, const PieceSource& source);

}  // namespace mutoscope
