#pragma once

#include <algorithm>
#include <functional>
#include <string>

#include "core/tensor.h"

namespace mutoscope {

// Audio goes through a network in pieces, so that the memory does not grow with its length. Each piece has margins that
// cover what the network reaches. Tensors are f32 on the host, with time along axis 1. Lengths count the coarser side's
// moments, each of which stands for `hop` on the finer side.
struct AudioPieces {
  using Coder = std::function<Tensor(const Tensor& piece)>;

  // No piece of audio this long is longer than the result, margins included.
  int64_t longest(int64_t total) const { return total <= whole ? total : std::min(total, before + length + after); }
  // Coding all the pieces costs about this many times what the longest does.
  double cost(int64_t total) const {
    return longest(total) == total ? 1 : static_cast<double>(total) / static_cast<double>(length);
  }

  // `shape` is the result's, [channels, count]. The result of several pieces is a disk tensor beside `output`.
  Tensor decode(const Tensor& coarse, const Shape& shape, const Coder& decoder, const std::string& output) const;
  // The first of `latents` starts at the sample `first` of `track`. The track is silent beyond its ends, or if absent.
  void encode(const Tensor& track, int64_t first, const Coder& encoder, const Tensor& latents) const;

  int64_t length;
  int64_t before;
  int64_t after;
  int64_t hop;
  int64_t whole = 0;  // Audio up to this length is one piece, which saves the work on margins.
};

}  // namespace mutoscope
