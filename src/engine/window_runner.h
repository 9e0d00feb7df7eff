#pragma once

#include <optional>
#include <vector>

#include "engine/audio_pieces.h"
#include "engine/encoded_clip.h"
#include "engine/given_latents.h"
#include "engine/timeline.h"

namespace mutoscope {

// Codecs are a family's VAEs, as far as a WindowRunner needs them. Each is called only if the footage needs it.
struct Codecs {
  EncodingMaker encoder;
  DecodedEnd::DecodingMaker decoder;
  int64_t space_stride;

  // These three are for a model that makes audio. `encode_audio` takes stereo samples at `sample_rate()`.
  std::function<int64_t()> sample_rate;
  std::function<AnyNetwork&(Networks&)> audio_encoder;
  std::function<Tensor(Networks&, const Tensor& samples)> encode_audio;
};

// A WindowRunner encodes a job's footage, has the family sample each window, and joins the results. Whatever grows with
// the video's length is on disk.
class WindowRunner {
 public:
  // Both lists have an entry for each stage. The last stage's result is the video.
  using Sampler = std::function<std::vector<Latents>(const Window&, const std::vector<GivenLatents>&)>;

  // `stages` has the shape of a window's video latents in each stage. `audio` is that of its audio latents, or empty.
  WindowRunner(Timeline timeline, std::vector<Shape> stages, Shape audio, Codecs codecs);

  const Timeline& timeline() const { return timeline_; }
  Latents placeholders() const;

  // The result stands for what the costliest window is given. The job holds `host_bytes` while the encoders run.
  std::vector<GivenLatents> plan(Planner& planner, int64_t host_bytes) const;
  // Temporary files go beside the request's output. Progress runs to 1.
  void encode(Networks& networks, const Request& request, const ProgressSink& progress);
  Latents run(DenoisingLoop& loop, const Hooks& hooks, const Sampler& sample) const;

 private:
  struct Stage {
    Shape latents;
    EncodedClip past;
    EncodedClip init;
    Tensor kept;  // This is [1, frames, height, width], on disk.
  };

  AudioPieces sound_pieces() const;
  void encode_sound(Networks& networks);
  Tensor kept_latents(const Shape& latents, const Ops& ops) const;
  // `before` has what each stage has made so far, or at least as much of its end as the window knows.
  std::vector<GivenLatents> given_to(const Window& window, const std::vector<Latents>& before) const;
  std::vector<Latents> past() const;
  std::vector<Latents> saved_past(const Snapshot& saved, const Window& window) const;

  Timeline timeline_;
  Codecs codecs_;
  std::vector<Stage> stages_;
  Shape audio_;
  std::shared_ptr<DecodedEnd> decoded_end_;  // A first stage at a smaller size starts from these frames.
  Tensor sound_;                             // The footage's sound has these latents.
  std::string output_;
  bool keeps_result_ = true;
};

}  // namespace mutoscope
