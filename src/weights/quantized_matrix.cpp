#include "weights/quantized_matrix.h"

#include <algorithm>

namespace mutoscope {
namespace {

bool rounds_input_alike(const EncodedPart& a, const EncodedPart& b) {
  return a.rotation == b.rotation && a.skipped == b.skipped && a.codes_in_a_row() == b.codes_in_a_row();
}

EncodedPart on_device(EncodedPart part, Ops& ops, QuantizedMatrix::Life life) {
  const bool borrows = life == QuantizedMatrix::Life::brief && ops.backend().place() == Place::host;
  for (Tensor* held : part.tensors()) {
    if (*held && !borrows) *held = ops.upload(*held, held->dtype());
  }
  return part;
}

}  // namespace

std::optional<QuantizedMatrix::Outline> QuantizedMatrix::outline(const Layout& layout, const Checkpoint& checkpoint) {
  Outline outline;
  std::optional<EncodedPart> first;
  for (const Piece& piece : layout) {
    const StoredTensor& stored = checkpoint.tensors.at(piece.name);
    if (!stored.scales && element_count(piece.shape) / piece.shape[0] % block_length_of(stored.dtype) != 0) return {};
    outline.holds_integers &= stored.holds_integers();
    if (!stored.is_quantized()) {
      outline.bytes += piece.row_count() * piece.column_count() * size_of(DType::f32);
      continue;
    }
    outline.has_small_codes |= size_of(stored.dtype) < block_length_of(stored.dtype);
    for (const Span& rows : piece.rows) {
      for (const Span& columns : piece.columns) {
        const EncodedPart part = stored.planned_part(rows, columns);
        if (!first) first = part;
        outline.bytes += part.bytes();
        outline.multiplies_as_stored &=
            piece.columns.size() == 1 && !part.column_factors && rounds_input_alike(part, *first);
      }
    }
  }
  outline.multiplies_as_stored &= outline.holds_integers;
  return first ? std::optional(outline) : std::nullopt;
}

QuantizedMatrix::QuantizedMatrix(Ops& ops, const Layout& layout, const Checkpoint& checkpoint, const PieceSource& read,
                                 Life life)
    : ops_(&ops), shape_(shape_of(layout)) {
  for (const Piece& piece : layout) {
    const StoredTensor& stored = checkpoint.tensors.at(piece.name);
    if (!stored.is_quantized()) {
      parts_.push_back({.rows = {piece.destination, piece.row_count()},
                        .columns = {0, shape_[1]},
                        .plain = ops.upload(read(piece))});
      continue;
    }
    for (int64_t row = piece.destination; const Span& rows : piece.rows) {
      for (int64_t column = 0; const Span& columns : piece.columns) {
        EncodedPart part = ops.backend().computes() ? stored.part(rows, columns) : stored.planned_part(rows, columns);
        parts_.push_back({{row, rows.count}, {column, columns.count}, on_device(std::move(part), ops, life)});
        column += columns.count;
      }
      row += rows.count;
    }
  }
  std::ranges::stable_sort(parts_, {}, [](const Part& part) { return part.rows.start; });
}

Tensor QuantizedMatrix::decode(DType dtype) const {
  Tensor matrix = ops_->empty(shape_, dtype);
  for (const auto& [rows, columns, encoded, plain] : parts_) {
    const Tensor place = block_of(matrix, rows, columns);
    plain ? ops_->copy(plain, place) : ops_->dequantize(encoded, place);
  }
  return matrix;
}

std::unique_ptr<Packed> QuantizedMatrix::pack_integers(DType dtype) const {
  std::vector<EncodedPart> rows(parts_.size());
  std::ranges::transform(parts_, rows.begin(), &Part::encoded);
  return ops_->pack_integers(rows, shape_[1], dtype);
}

// Such a matmul rounds its input to 16 bits or fewer, so f32 does without.
std::unique_ptr<Packed> QuantizedMatrix::as_blocks(DType dtype) const {
  std::vector<EncodedPart> rows;
  for (const Part& part : parts_) {
    if (dtype == DType::f32 || part.plain || part.columns.count != shape_[1] || !part.encoded.is_blocks(shape_[1]) ||
        !ops_->backend().multiplies_blocks(part.encoded.dtype)) {
      return nullptr;
    }
    rows.push_back(part.encoded);
  }
  return std::make_unique<BlockMatrix>(std::move(rows), dtype);
}

void QuantizedMatrix::for_each_tensor(const std::function<void(Tensor&)>& visit) {
  for (Part& part : parts_) {
    visit(part.plain);
    for (Tensor* tensor : part.encoded.tensors()) visit(*tensor);
  }
}

}  // namespace mutoscope
