#pragma once

#include "engine/tiled_codec.h"
#include "families/wan/settings.h"

namespace mutoscope::wan {

// What a job's images tell the transformer. Each is f32 on the host, and absent unless the model takes it.
struct Condition {
  // The latents, with `channels` after their own.
  Tensor input_for(const Tensor& latents) const;
  int64_t bytes() const;

  Tensor first_frame;  // TI2V's, which is never noised: [channels, 1, height, width]
  Tensor channels;     // I2V's mask and then its encoded clip: [time stride + channels, frames, height, width]
  Tensor features;     // Wan 2.1's from CLIP: [tokens, width]
};

// Makes a job's condition from the images of -i and --end-img.
class Conditioner {
 public:
  // Checks the model's parts, and sizes the images, which it takes from the settings.
  Conditioner(const Variant& variant, Settings& settings, NoteSink note);

  // Gives placeholders. It also settles how the frames are cut up to fit.
  Condition plan(Planner& planner);
  // What must wait on disk goes beside `output`. Progress runs to 1.
  Condition encode(Networks& networks, const std::string& output, const ProgressSink& progress) const;

 private:
  Condition condition_of(const Tensor& encoded, const Tensor& features) const;
  Tensor run_vae(Networks& networks, const std::string& output, const ProgressSink& progress) const;

  VaeEncoderConfig config_;
  bool pins_first_frame_;
  Shape encoded_;  // [channels, frames, height, width]
  std::vector<Tensor> frames_;
  std::vector<Tensor> for_clip_;
  TiledCodec vae_;
  NoteSink note_;
};

}  // namespace mutoscope::wan
