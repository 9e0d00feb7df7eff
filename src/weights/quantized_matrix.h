#pragma once

#include "backends/ops.h"
#include "formats/checkpoint.h"
#include "weights/layout.h"

namespace mutoscope {

// A matrix that stays quantised in memory, and is decoded for each product. That takes little beside the
// product itself at a few thousand tokens, and lets every type use the same fast kernels.
class QuantizedMatrix {
 public:
  // The memory that it would take, or nothing if no piece is quantised or its blocks straddle rows.
  static std::optional<int64_t> bytes_for(const Layout& layout, const Checkpoint& checkpoint);

  // `read` gives a piece that is not quantised.
  QuantizedMatrix(Ops& ops, const Layout& layout, const Checkpoint& checkpoint, const PieceSource& read);

  Tensor decode(DType dtype) const;

 private:
  struct Part {
    Span rows;  // of the matrix
    Span columns;
    EncodedPart encoded;
    Tensor plain;  // in its place
  };

  Ops& ops_;
  Shape shape_;
  std::vector<Part> parts_;
};

}  // namespace mutoscope
