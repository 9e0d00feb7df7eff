#pragma once

#include <functional>

#include "weights/weights.h"

// Layers over a clip that look ahead as well as back. Frames are drawn through them one at a time, so each holds only
// those that it still needs, however long the clip is, and the result is that of the whole clip at once.
namespace mutoscope {

// Gives a clip's next frame, [height, width, channels], or no tensor once it has ended.
using Frames = std::function<Tensor()>;

// `clip` is [frames, height, width, channels].
Frames frames_of(Tensor clip);
Tensor whole_clip(Ops& ops, const Frames& frames, int64_t count);
Frames each_frame(Frames frames, std::function<Tensor(const Tensor&)> change);
// Two readers of one clip. The second must not get ahead of the first.
std::pair<Frames, Frames> fork(Frames frames);

// A 3x3x3 convolution that keeps a clip's size, and gives f32.
class ClipConvolution {
 public:
  struct Padding {
    // What lies before the first frame and after the last.
    enum class Time : uint8_t { zeros, repeated, repeated_and_causal };

    Time time;
    bool reflects = false;  // in space; otherwise zeros
  };

  ClipConvolution(const Scope& scope, int64_t in, int64_t out, Padding padding);

  Frames operator()(Frames x, Frames residual = {}) const;

 private:
  Tensor operand(const Tensor& frame) const;

  Ops* ops_;
  Padding padding_;
  Weight* filter_;
  Weight* bias_;
};

}  // namespace mutoscope
