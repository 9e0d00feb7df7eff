#pragma once

#include <deque>

#include "layers/frame_stream.h"
#include "layers/linear.h"
#include "layers/neighbourhood_attention.h"
#include "layers/norm.h"

namespace mutoscope::ltx2 {

// A NeighbourhoodBlock is a transformer block of the diffusion decoder, through which frames are drawn one at a time.
// It holds only the input frames that later queries attend to. Their keys and values would take twice the room, so it
// projects them again for each brick of frames.
class NeighbourhoodBlock {
 public:
  NeighbourhoodBlock(const Scope& scope, int64_t width, int64_t head_dim);

  // `x` gives f32 [rows, columns, width] for the axes' keys, and the result gives the same for their queries. `index`
  // is the block's place in its stage. The optional `modulation` is [7, width], of which rows 0 and 1 are the
  // attention's scale and shift, and rows 3 and 4 are the feed-forward's.
  Frames operator()(Frames x, const Neighbourhoods& axes, int64_t index, const Tensor& modulation = {}) const;

 private:
  Tensor attend(const std::deque<Tensor>& window, const Neighbourhoods& axes, const Tensor& modulation) const;
  Tensor finish(const Tensor& input, const Tensor& attended, const Tensor& modulation) const;
  Tensor normalized(const Tensor& x, const LearnedNorm& norm, const Tensor& modulation, int64_t row) const;

  Ops* ops_;
  int64_t head_dim_;
  LearnedNorm attention_norm_;
  Linear to_q_;
  Linear to_k_;
  Linear to_v_;
  Weight* q_gain_;
  Weight* k_gain_;
  Linear to_out_;
  LearnedNorm feed_forward_norm_;
  Linear gate_;
  Linear up_;
  Linear down_;
};

}  // namespace mutoscope::ltx2
