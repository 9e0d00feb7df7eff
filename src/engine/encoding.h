#pragma once

#include <functional>
#include <string>

#include "engine/planner.h"
#include "engine/recipe.h"

namespace mutoscope {

// A source returns a clip's frame at `index`, as f32 [height, width, 3] in -1..1 on the host.
using FrameSource = std::function<Tensor(int64_t index)>;

// An Encoding turns a clip into latents of one shape. They are the posterior's mean, in the sampler's scale.
class Encoding {
 public:
  virtual ~Encoding() = default;

  // Planning also decides how the work is split to fit in memory. The caller holds `host_bytes` meanwhile.
  virtual void plan(Planner& planner, int64_t host_bytes) = 0;
  // The result goes to `latents`, f32 [channels, frames, height, width] with any strides, which may be a disk tensor.
  // Temporary files go beside `output`. Progress runs to 1. The encoder's weights are released at the end.
  virtual void encode(Networks& networks, const FrameSource& frames, const Tensor& latents, const std::string& output,
                      const ProgressSink& progress) const = 0;
};

// A job's temporary files go beside this path. Other ranks may not see the output's folder, and get an empty one.
inline std::string output_of(const Request& request, const Networks& networks) {
  return networks.ranks().leads() ? request.output : "";
}

// A job calls this when it has done with an encoder, whose weights are released.
void release_encoder(AnyNetwork& encoder);
// The check throws a RunError if the encoder has given NaN or infinity.
void check_encoded(const Tensor& latents, std::string_view encoder = "VAE");

}  // namespace mutoscope
