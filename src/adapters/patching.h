#pragma once

#include <span>

#include "adapters/match.h"

namespace mutoscope {

struct Applied {
  const Patch* patch;
  float strength;
};

bool all_plain(std::span<const Applied> patches);
// The sum of plain patches on a tensor of this shape, as one f32 pair: the downs stacked, and the ups side by side with
// the strengths and scales in them.
Factors stack(std::span<const Applied> patches, const Shape& shape);

// What a piece takes of a pair: its rows of up, and its columns of down. The latter may be a strided view.
Factors through_piece(const Factors& factors, const Piece& piece);

// A checkpoint's tensor with patches on it, in order. Plain ones are added as the result is written, so that it is
// never held whole. Any other kind needs the whole tensor in f32.
class PatchedTensor {
 public:
  PatchedTensor(Ops& ops, Tensor base, std::span<const Applied> patches);

  // No element changes by more than this.
  float largest_change() const;
  PatchedRows rows_of(Piece piece) const;

 private:
  Tensor base_;
  Factors factors_;
};

// A new f32 tensor, which reshape_weight may have made larger.
Tensor apply_in_order(Ops& ops, const Tensor& base, std::span<const Applied> patches);
// A new f32 tensor, with zeros after the old values along each axis.
Tensor padded(const Tensor& tensor, const Shape& shape);

}  // namespace mutoscope
