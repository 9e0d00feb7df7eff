#pragma once

#include "backends/ops.h"
#include "formats/checkpoint.h"
#include "weights/layout.h"

namespace mutoscope {

// A matrix that stays quantised in memory, and is usually decoded for each matmul. That takes little beside the
// matmul itself at a few thousand tokens, and lets every type use the same fast kernels.
class QuantizedMatrix {
 public:
  // What the headers tell of one.
  struct Outline {
    int64_t bytes = 0;
    bool has_small_codes = false;  // some are of under 8 bits
    bool holds_integers = true;    // in all its pieces
    // Its pieces are also rotated alike, and each is one run of columns, so one rounding of the input serves them all.
    bool multiplies_as_stored = true;
  };
  // A matrix that is packed at once, and then dropped, needs no copy of its file on the host.
  enum class Life : uint8_t { kept, brief };

  // Nothing if no piece is quantised, or if its blocks straddle rows.
  static std::optional<Outline> outline(const Layout& layout, const Checkpoint& checkpoint);

  // `read` gives a piece that is not quantised.
  QuantizedMatrix(Ops& ops, const Layout& layout, const Checkpoint& checkpoint, const PieceSource& read, Life life);

  Tensor decode(DType dtype) const;
  // For one that multiplies as it is stored. `dtype` is that of its inputs.
  std::unique_ptr<Packed> pack_integers(DType dtype) const;
  // The result is null unless the back end can multiply all of its GGUF blocks as they are.
  std::unique_ptr<Packed> as_blocks(DType dtype) const;
  void for_each_tensor(const std::function<void(Tensor&)>& visit);

 private:
  struct Part {
    Span rows;  // of the matrix
    Span columns;
    EncodedPart encoded;
    Tensor plain;  // in its place
  };

  Ops* ops_;
  Shape shape_;
  std::vector<Part> parts_;  // by their rows
};

}  // namespace mutoscope
