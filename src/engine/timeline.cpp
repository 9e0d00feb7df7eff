#include "engine/timeline.h"

#include <algorithm>
#include <cmath>

#include "engine/inputs.h"

namespace mutoscope {
namespace {

constexpr double kLongestSeconds = 24 * 3600;

// These lengths count a TimeRule's units.
struct WindowSizes {
  int64_t longest;
  int64_t usual;  // A window is no shorter than this, where the video has that much.
  int64_t overlap;
};

bool has_given_noise(const Request& request) {
  return !request.inputs.empty() && read_safetensors(File::open(request.inputs)).tensors.contains("noise");
}

// The longest window has at least one unit to add, and a default overlap takes at most half of it.
WindowSizes sizes_of(const Request& request, const Request& defaults, const ClipRule& clips, const WindowRule& rule) {
  const TimeRule& time = clips.time;
  const Grid& grid = clips.size.frames;
  const int64_t most = grid.first + (grid.count - 1) * grid.step;
  if (request.window_frames) within(mention("window_frames"), *request.window_frames, time.frames_in(1), most);
  // Given noise is that of one run.
  const int64_t frames = request.window_frames.value_or(has_given_noise(request) ? most : std::min(rule.longest, most));
  const int64_t longest = std::max<int64_t>(time.units_of_frames(frames), 1);
  const int64_t overlap = request.window_overlap ? time.units_of_frames(*request.window_overlap)
                                                 : std::min(time.units_of_frames(rule.overlap), longest / 2);
  if (overlap >= longest) {
    throw InputError(message("{window_overlap} leaves nothing new in a window of ", time.frames_in(longest),
                             " frames. Lower it to ", time.frames_in(longest - 1), " or less"));
  }
  const int64_t usual = std::max(time.units_of_frames(defaults.frames.value_or(1)), overlap + 1);
  return {longest, std::min(usual, longest), overlap};
}

// The windows are as few and then as short as they can be. The last one reaches back further, to end with the video.
std::vector<Span> spans_of(int64_t total, std::optional<int64_t> past, const WindowSizes& sizes) {
  const int64_t first = std::max<int64_t>(past.value_or(0) - sizes.overlap, 0);
  const int64_t added = std::max<int64_t>(total - first - sizes.overlap, 1);
  const int64_t count = ceil_div(added, sizes.longest - sizes.overlap);
  const int64_t length = std::min(std::max(sizes.overlap + ceil_div(added, count), sizes.usual), total);
  std::vector<Span> spans{{std::min(first, total - length), length}};
  while (spans.back().stop() < total)
    spans.push_back({std::min(spans.back().stop() - sizes.overlap, total - length), length});
  return spans;
}

std::vector<Window> windows_of(const std::vector<Span>& spans, const Timeline& timeline, uint64_t seed) {
  const TimeRule& time = timeline.time;
  const Footage& footage = *timeline.footage;
  const auto audio_in = [&](int64_t frames) {
    return static_cast<int64_t>(std::nearbyint(static_cast<double>(frames) / timeline.fps * time.audio_rate));
  };
  int64_t latents = footage.past_latents;
  int64_t frames = footage.past_frames;
  int64_t audio = footage.saved.audio ? std::min(audio_in(frames), footage.saved.audio.size(1)) : audio_in(frames);
  std::vector<Window> windows;
  for (const Span& span : spans) {
    Window window{.latents = {span.start * time.unit_latents, time.latents_in(span.count)},
                  .audio = {audio_in(span.start * time.unit_frames),
                            time.audio_rate > 0 ? std::max<int64_t>(audio_in(time.frames_in(span.count)), 1) : 0},
                  .first_frame = footage.first_frame() + span.start * time.unit_frames,
                  .first_new_frame = footage.first_frame() + frames,
                  .is_last = &span == &spans.back()};
    window.known = latents - window.latents.start;
    window.known_audio = std::clamp<int64_t>(audio - window.audio.start, 0, window.audio.count);
    window.seed = seed_at(window.first_new_frame, seed);
    std::tie(latents, frames, audio) =
        std::tuple(window.latents.stop(), time.frames_in(span.stop()), window.audio.stop());
    windows.push_back(window);
  }
  return windows;
}

}  // namespace

Timeline Timeline::resolve(Request& request, const Request& defaults, ClipRule clips, const WindowRule& windows,
                           const JobContext& context, const Tensor& image) {
  const TimeRule time = clips.time;
  const WindowSizes sizes = sizes_of(request, defaults, clips, windows);
  clips.size.frames.count = (kMostFrames - clips.size.frames.first) / clips.size.frames.step + 1;
  clips.usual_extension = (sizes.usual - sizes.overlap) * time.unit_frames;
  clips.context_frames = time.frames_in(sizes.usual);
  Timeline timeline{Footage::resolve(request, defaults, clips, context, image), time, request.fps.value_or(1)};

  const Footage& footage = *timeline.footage;
  const int64_t frames = footage.past_frames + request.frames.value_or(1);
  if (time.audio_rate > 0 && static_cast<double>(frames) / timeline.fps > kLongestSeconds)
    throw InputError(message("the video would last for days. Raise {fps}, or lower {frames}"));
  const auto past = footage.has_past() ? std::optional(time.units_of_frames(footage.past_frames)) : std::nullopt;
  timeline.windows = windows_of(spans_of(time.units_of_frames(frames), past, sizes), timeline, request.seed);

  if (timeline.count() > 1 && has_given_noise(request))
    throw InputError(message(request.inputs, ": holds the noise of one window. Leave out {window_frames}"));
  if (!timeline.is_long() && !request.prompt_changes.empty()) {
    throw InputError(
        message("{prompt_changes} changes the prompt between windows, but this video is one window. Raise ",
                "{frames} above ", time.frames_in(sizes.longest), ", or lower {window_frames}"));
  }
  sort_prompt_changes(request);
  if (timeline.is_long()) {
    request.window_frames = time.frames_in(sizes.longest);
    request.window_overlap = time.frames_in(sizes.overlap);
  }
  return timeline;
}

std::vector<int64_t> Timeline::starts() const {
  std::vector<int64_t> frames(is_long() ? windows.size() : 0);
  for (size_t i = 0; i < frames.size(); ++i) frames[i] = windows[i].first_new_frame;
  return frames;
}

Schedule resolve_strength(Request& request, Schedule schedule) {
  constexpr double kUsualStrength = 0.75;
  if (request.init_video.empty()) return schedule;
  const double strength = request.strength.emplace(request.strength.value_or(kUsualStrength));
  const auto kept = static_cast<int64_t>(static_cast<double>(schedule.steps()) * strength);
  if (kept == 0) {
    throw InputError(message("{strength} ", strength, " leaves none of the ", schedule.steps(),
                             " steps to run. Raise it, or {steps}"));
  }
  schedule.timesteps.erase(schedule.timesteps.begin(), schedule.timesteps.end() - kept);
  schedule.sigmas.erase(schedule.sigmas.begin(), schedule.sigmas.end() - kept - 1);
  return schedule;
}

}  // namespace mutoscope
