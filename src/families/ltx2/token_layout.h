#pragma once

#include "engine/denoiser.h"
#include "engine/known_latents.h"
#include "families/ltx2/conditions.h"
#include "families/ltx2/networks/transformer.h"

namespace mutoscope::ltx2 {

// The results are contiguous f32 [tokens, channels], from latents in the VAEs' layouts.
Tensor video_as_tokens(const Tensor& latents);
Tensor audio_as_tokens(const Tensor& latents);

// A TokenLayout places a video, its sound and their conditions in the two streams of one run of the sampler.
class TokenLayout {
 public:
  // `video` is [channels, frames, rows, columns], and `audio` is [channels, length, bins]. The conditions fit in them.
  TokenLayout(Shape video, Shape audio, Conditions conditions);

  const Shape& video_shape() const { return video_; }
  const Shape& audio_shape() const { return audio_; }
  const VideoTokens& tokens() const { return tokens_; }
  const HeldTokens& held() const { return held_; }

  Streams placeholders() const;
  std::vector<KnownLatents> known() const;
  // The results are views of `x`, without the tokens of references and appended keyframes.
  Latents latents_of(const Streams& x) const;

  // The result is the video stream at the noise level `sigma`, where a token of strength S has the level
  // (1 - S) * sigma. `noise` is [tokens, channels] in upstream's order, with the references last. `clean` holds the
  // video's own tokens, which are 0 without it.
  Tensor noised_video(const Tensor& noise, float sigma, const Tensor& clean = {}) const;

 private:
  void place(const Condition& condition, int64_t start);

  Shape video_;
  Shape audio_;
  Conditions conditions_;
  VideoTokens tokens_;
  HeldTokens held_;  // The video has one entry for each of its conditions.
};

}  // namespace mutoscope::ltx2
