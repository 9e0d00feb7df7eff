#pragma once

#include "engine/tiled_codec.h"
#include "families/wan/settings.h"

namespace mutoscope::wan {

// A Condition holds a run's encoded images. Each tensor is f32 on the host, and absent unless the model takes it.
struct Condition {
  // The result is `latents` with `channels` appended along the channel axis.
  Tensor input_for(const Tensor& latents) const;
  int64_t bytes() const;

  Tensor first_frame;  // TI2V never adds noise to this frame: [channels, 1, height, width].
  Tensor channels;     // I2V takes a mask and then the encoded clip: [time stride + channels, frames, height, width].
  Tensor features;     // Wan 2.1 takes CLIP's features: [tokens, width].
  Tensor control;      // VACE takes this on its second stream: [control channels, frames, height, width].
};

// A Conditioner makes a job's Condition from the images of -i and --end-img.
class Conditioner {
 public:
  // The constructor checks the model's parts, moves the images out of `settings`, and resizes them.
  Conditioner(const Variant& variant, Settings& settings, NoteSink note);

  // The result holds placeholders. Planning also chooses the VAE tiles that fit in memory.
  Condition plan(Planner& planner);
  // Temporary files go beside `output`. `progress` gets the fraction done.
  Condition encode(Networks& networks, const std::string& output, const ProgressSink& progress) const;

 private:
  Condition condition_of(const Tensor& encoded, const Tensor& features) const;
  Tensor run_vae(Networks& networks, const std::string& output, const ProgressSink& progress) const;

  VaeEncoderConfig config_;
  bool pins_first_frame_;
  Shape encoded_;  // [channels, frames, height, width]
  std::vector<Tensor> frames_;
  std::vector<Tensor> for_clip_;
  TiledEncoding vae_;
  NoteSink note_;
};

}  // namespace mutoscope::wan
