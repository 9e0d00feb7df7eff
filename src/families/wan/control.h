#pragma once

#include "engine/tiled_codec.h"
#include "families/wan/settings.h"

namespace mutoscope::wan {

// A Control holds what VACE follows, for the whole video. It is stored frame by frame, as f32 [frames, channels,
// height, width]. The channels are the latents of what the mask keeps, the latents of what it makes anew, and the mask
// itself.
struct Control {
  // A run takes the references and then its window's frames, as f32 [channels, frames, height, width]. `past` has the
  // window's known latents, if any, which the control marks as kept.
  Tensor for_window(const Window& window, const Tensor& past) const;

  Tensor frames;      // This is a disk tensor. Without a clip it has the frames of one window, which serve for all.
  Tensor references;  // They are in the transformer's order, and there may be none.
  bool keeps_nothing;
};

// A ControlEncoder makes a job's Control from --control-video, --mask and the reference images.
class ControlEncoder {
 public:
  // The constructor checks the model's parts, moves the references out of `settings`, and resizes them.
  ControlEncoder(const Variant& variant, Settings& settings, NoteSink note);

  // The result holds placeholders. Planning also chooses the VAE tiles that fit in memory.
  Control plan(Planner& planner);
  // Temporary files go beside `output`. `progress` gets the fraction done.
  Control encode(Networks& networks, const std::string& output, const ProgressSink& progress) const;

 private:
  // Without a clip, what is kept and what is made anew are the same grey video, so the VAE runs once.
  int64_t video_passes() const { return footage_->control ? 2 : 1; }
  Shape shape_of(int64_t frames) const { return {frames, channels_, latents_[2], latents_[3]}; }
  FrameSource fitted_frames(const std::shared_ptr<Clip>& clip, float blank) const;
  void write_mask(const FrameSource& mask, const Tensor& cells) const;

  VaeEncoderConfig config_;
  int64_t channels_;
  Shape latents_;  // [channels, frames, height, width]
  Shape pixels_;   // [frames, height, width]
  std::shared_ptr<const Footage> footage_;
  std::shared_ptr<Clip> mask_;  // A mask with no control clip is only for --init-video.
  std::vector<Tensor> references_;
  TiledEncoding video_encoding_;
  TiledEncoding image_encoding_;
  NoteSink note_;
};

}  // namespace mutoscope::wan
