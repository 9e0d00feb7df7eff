#pragma once

#include "engine/tiled_codec.h"
#include "families/wan/settings.h"

namespace mutoscope::wan {

// A Control holds what VACE follows, for the whole video. It is stored frame by frame, as f32 [frames, channels,
// height, width]. The channels are the latents of what the mask keeps, the latents of what it makes anew, and the mask
// itself.
struct Control {
  // One run takes the references and then this span of latent frames, as f32 [channels, frames, height, width].
  Tensor for_run(Span span) const;

  Tensor frames;      // This is a disk tensor.
  Tensor references;  // They are in the transformer's order, and there may be none.
};

// A ControlEncoder makes a job's Control from --control-video, --mask and the reference images.
class ControlEncoder {
 public:
  // The constructor checks the model's parts, moves the control's files out of `settings`, and resizes the references.
  ControlEncoder(const Variant& variant, Settings& settings, NoteSink note);

  // The result holds placeholders. Planning also chooses the VAE tiles that fit in memory.
  Control plan(Planner& planner);
  // Temporary files go beside `output`. `progress` gets the fraction done.
  Control encode(Networks& networks, const std::string& output, const ProgressSink& progress) const;

 private:
  // Without a clip, what is kept and what is made anew are the same grey video, so the VAE runs once.
  int64_t video_passes() const { return files_.video ? 2 : 1; }
  Shape shape_of(int64_t frames) const { return {frames, channels_, latents_[2], latents_[3]}; }
  FrameSource fitted_frames(const std::shared_ptr<Clip>& clip, float blank) const;
  void write_mask(const FrameSource& mask, const Tensor& cells) const;

  VaeEncoderConfig config_;
  int64_t channels_;
  Shape latents_;  // [channels, frames, height, width]
  Shape pixels_;   // [frames, height, width]
  Fit fit_;
  ControlFiles files_;
  TiledEncoding video_encoding_;
  TiledEncoding image_encoding_;
  NoteSink note_;
};

}  // namespace mutoscope::wan
