#pragma once

#include <memory>
#include <string>

#include "engine/encoding.h"
#include "engine/resolving.h"
#include "engine/time_rule.h"
#include "formats/clip.h"
#include "formats/resize.h"

namespace mutoscope {

// A ClipRule says what a model does with a clip that sets the video's size and rate.
struct ClipRule {
  SizeRule size;
  TimeRule time;
  int64_t space_stride;
  int64_t most_pixels;  // By default a larger clip is scaled down to this area, the most that the model has learned.
  int64_t usual_extension;  // By default --extend adds this many frames.
  int64_t context_frames;   // This many of a clip's last frames are enough to go on from.
  bool has_fixed_rate = false;
};

// Footage is what a job takes from videos that exist: a clip to change or to follow, its mask, the past that the job
// goes on from, and a sound track. Frames are counted in the output, unless a comment says otherwise.
struct Footage {
  // The request gets its size, length and rate. They follow the first of these that exists:
  // 1. the request's own;
  // 2. --init-video, --control-video or --extend;
  // 3. `image`, of which only the shape is read;
  // 4. `defaults`.
  static std::shared_ptr<Footage> resolve(Request& request, Request defaults, const ClipRule& rule,
                                          const JobContext& context, const Tensor& image = {});

  // The result is the footage that `decode` joins with a job's latents. The request has their rate, and the first
  // `past_frames` of their frames are the end of any clip that it extends.
  static std::shared_ptr<Footage> reopen(const Request& request, int64_t past_frames, const JobContext& context);
  // The result is the rate that `resolve` will give the request, if the request or its footage has one.
  static std::optional<double> rate_of(const Request& request, const JobContext& context);

  // The source starts at the clip's frame `first`, and repeats the frames at the clip's ends beyond them.
  FrameSource frames_of(const std::shared_ptr<Clip>& clip, int64_t width, int64_t height, int64_t first = 0) const;
  // This source gives [height, width], which is 1 where the video is made anew and 0 where it is kept.
  FrameSource mask_at(int64_t width, int64_t height) const;

  bool has_past() const { return past_latents > 0; }
  bool has_clip_to_encode() const { return init || (past_clip && !saved.video); }
  bool replaces_sound() const { return !track.empty() && !track_is_past; }
  // The latents' first frame is this frame of the output. A past clip's earlier frames are not encoded.
  int64_t first_frame() const { return past_clip ? past_clip->frames() - past_frames : 0; }

  // Any of these may be null.
  std::shared_ptr<Clip> init;
  std::shared_ptr<Clip> control;
  std::shared_ptr<Clip> mask;
  std::shared_ptr<Clip> past_clip;
  Fit fit = Fit::crop;

  Latents saved;  // The past may have these latents, which then need no encoding.
  // The job's latents start with this many latent frames of the past, which stand for this many frames.
  int64_t past_latents = 0;
  int64_t past_frames = 0;

  // The output has the sound of this file, if there is one. A past clip's sound ends with that clip.
  std::string track;
  int64_t track_rate = 0;
  bool track_is_past = false;
  Tensor saved_sound;  // A file of latents has its track as samples.
};

// What a job adds from `frame` on has this seed, so that each extension of a video has noise of its own.
inline uint64_t seed_at(int64_t frame, uint64_t seed) {
  constexpr uint64_t kStride = 0x9e3779b1;  // A large odd stride keeps the frames of neighbouring seeds apart.
  return seed + kStride * static_cast<uint64_t>(frame);
}

// Both checks are for a model that has no other use for the image or the mask.
void refuse_start_image_with_past(const Request& request);
void refuse_mask_without_clip(const Request& request);

}  // namespace mutoscope
