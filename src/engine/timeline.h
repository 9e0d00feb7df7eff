#pragma once

#include <memory>
#include <vector>

#include "engine/footage.h"

namespace mutoscope {

// A Window is the part of a video that the transformer sees at once. It starts with the end of the video so far.
struct Window {
  Span latents;       // These are its latent frames, among the whole video's.
  int64_t known = 0;  // This many of those exist before it runs.
  Span audio;
  int64_t known_audio = 0;
  // These two are frames of the output: the window's first, and the first that it adds.
  int64_t first_frame = 0;
  int64_t first_new_frame = 0;
  // The seed depends on the window's place, so that a video that is made in several runs is that of one run.
  uint64_t seed = 0;
  bool is_last = true;
};

// A WindowRule counts frames.
struct WindowRule {
  int64_t longest;  // The model was trained on no longer clips than this.
  int64_t overlap;
};

// A Timeline cuts the video of a model that makes whole clips into windows. They all have the same length, and a video
// that the model can make at once has just one.
struct Timeline {
  // The request gets its size, length and rate, as from `Footage::resolve`. `clips.size` is for one window, and the
  // timeline fills in the rule's two lengths.
  static Timeline resolve(Request& request, const Request& defaults, ClipRule clips, const WindowRule& windows,
                          const JobContext& context, const Tensor& image = {});

  int64_t count() const { return std::ssize(windows); }
  int64_t window_latents() const { return windows[0].latents.count; }
  int64_t window_frames() const { return time.frames_in(time.units_of_latents(window_latents())); }
  int64_t latent_frames() const { return windows.back().latents.stop(); }
  int64_t output_frames() const { return windows.back().first_frame + window_frames(); }
  int64_t audio_length() const { return windows.back().audio.stop(); }
  // The result is true if the job makes more of a video than one window holds.
  bool is_long() const { return count() > 1 || footage->has_past(); }
  bool has_clip() const { return footage->has_clip_to_encode(); }
  Message ways_to_shrink() const {
    return is_long() ? message("lower {width}, {height} or {window_frames}")
                     : message("lower {width}, {height} or {frames}");
  }
  // A long video's windows add their first frames at these places. Another video has none.
  std::vector<int64_t> starts() const;

  std::shared_ptr<const Footage> footage;
  TimeRule time;
  double fps;
  std::vector<Window> windows;
};

// The result is the part of `schedule` that runs, which is all of it unless --init-video has a strength.
Schedule resolve_strength(Request& request, Schedule schedule);

// `prompts` is in the order of `read_prompts`. The result has the window's own prompt, and then any negative one.
template <typename Prompt>
std::vector<Prompt> prompts_for(const Window& window, const Request& request, const std::vector<Prompt>& prompts) {
  std::vector<Prompt> own(prompts.begin(), prompts.end() - std::ssize(request.prompt_changes));
  if (const size_t change = prompt_at(request, window.first_new_frame); change > 0)
    own[0] = prompts[own.size() + change - 1];
  return own;
}

}  // namespace mutoscope
