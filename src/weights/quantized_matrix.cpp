#include "weights/quantized_matrix.h"

namespace mutoscope {
namespace {

// The bytes of the whole blocks that cover some columns.
Span bytes_over(const Span& columns, DType dtype) {
  const int64_t first = columns.start / block_length_of(dtype);
  const int64_t end = ceil_div(columns.start + columns.count, block_length_of(dtype));
  return {first * size_of(dtype), (end - first) * size_of(dtype)};
}

Tensor within(const Tensor& tensor, int axis, const Span& span) {
  return tensor.slice(axis, span.start, span.start + span.count);
}

}  // namespace

std::optional<int64_t> QuantizedMatrix::bytes_for(const Layout& layout, const Checkpoint& checkpoint) {
  int64_t bytes = 0;
  bool any = false;
  for (const Piece& piece : layout) {
    const DType stored = checkpoint.tensors.at(piece.name).dtype;
    if (element_count(piece.shape) / piece.shape[0] % block_length_of(stored) != 0) return {};
    any = any || is_quantized(stored);
    for (const Span& columns : piece.columns)
      bytes += piece.row_count() * bytes_over(columns, is_quantized(stored) ? stored : DType::f32).count;
  }
  return any ? std::optional(bytes) : std::nullopt;
}

QuantizedMatrix::QuantizedMatrix(Ops& ops, const Layout& layout, const Checkpoint& checkpoint, const PieceSource& read)
    : ops_(ops), shape_(shape_of(layout)) {
  const bool computes = ops.backend().computes();
  for (const Piece& piece : layout) {
    const StoredTensor& stored = checkpoint.tensors.at(piece.name);
    if (!is_quantized(stored.dtype)) {
      parts_.push_back({.rows = {piece.destination, piece.row_count()},
                        .columns = {0, shape_[1]},
                        .plain = ops.upload(read(piece))});
      continue;
    }
    const Tensor blocks(computes ? stored.file.share(stored.offset) : nullptr,
                        {piece.shape[0], stored.bytes() / piece.shape[0]}, DType::u8);
    const auto [by_row, by_column] = computes ? stored.factors() : std::pair<Tensor, Tensor>();
    for (int64_t row = piece.destination; const Span& rows : piece.rows) {
      for (int64_t column = 0; const Span& columns : piece.columns) {
        const Tensor own = within(within(blocks, 0, rows), 1, bytes_over(columns, stored.dtype));
        parts_.push_back(
            {.rows = {row, rows.count},
             .columns = {column, columns.count},
             .encoded = {ops.upload(own, DType::u8), stored.dtype, columns.start % block_length_of(stored.dtype),
                         by_row ? ops.upload(within(by_row, 0, rows)) : Tensor(),
                         by_column ? ops.upload(within(by_column, 0, columns)) : Tensor()}});
        column += columns.count;
      }
      row += rows.count;
    }
  }
}

Tensor QuantizedMatrix::decode(DType dtype) const {
  Tensor matrix = ops_.empty(shape_, dtype);
  for (const auto& [rows, columns, encoded, plain] : parts_) {
    const Tensor place = within(within(matrix, 0, rows), 1, columns);
    plain ? ops_.copy(plain, place) : ops_.dequantize(encoded, place);
  }
  return matrix;
}

}  // namespace mutoscope
