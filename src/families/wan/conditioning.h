#pragma once

#include "engine/encoded_clip.h"
#include "engine/tiled_codec.h"
#include "families/wan/networks/image_encoder.h"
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
  int64_t clean_frames = 0;  // This many of the first frames have the timestep 0.
};

// A Conditioner makes each window's Condition from the images of -i and --end-img. An image-to-video model without -i
// takes the first frame of the clip that it changes, or the last of the video that it extends.
class Conditioner {
 public:
  // The constructor checks the model's parts, moves the images out of `settings`, and resizes them.
  Conditioner(const Variant& variant, Settings& settings, NoteSink note);

  // Planning also chooses the VAE tiles that fit in memory.
  void plan(Planner& planner);
  // Temporary files go beside `output`. `progress` gets the fraction done.
  void encode(Networks& networks, const std::string& output, const ProgressSink& progress);
  // `past` has the window's known latents, if any. The result holds placeholders until `encode` has run.
  Condition for_window(const Window& window, const Tensor& past) const;

 private:
  void take_first_frame(Networks& networks, const std::string& output);
  Tensor run_vae(Networks& networks, bool with_last, const std::string& output, const ProgressSink& progress) const;

  VaeEncoderConfig config_;
  bool pins_first_frame_;
  bool holds_first_frame_;
  Shape encoded_;  // [channels, frames, height, width]
  Timeline timeline_;
  std::optional<ClipProcessor> processor_;
  std::vector<Tensor> frames_;
  std::vector<Tensor> for_clip_;
  bool takes_footage_;
  std::optional<DecodedEnd> decoded_end_;
  TiledEncoding vae_;
  NoteSink note_;

  // The last window's clip ends on the last image, if there is one, and the others' don't.
  Tensor last_window_;
  Tensor other_windows_;
  Tensor features_;
  bool has_last_image_;
};

}  // namespace mutoscope::wan
