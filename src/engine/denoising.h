#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>
#include "core/noise.h"
#include "engine/denoiser.h"
#include "engine/known_latents.h"
#include "engine/planner.h"
#include "engine/snapshot.h"
#include "sampling/guidance.h"
#include "sampling/reuse.h"
#include "sampling/schedule.h"

namespace mutoscope {

// A phase is a series of consecutive steps that one transformer takes.
struct Phase {
  AnyNetwork& network;
  int64_t steps;
  std::function<std::unique_ptr<Denoiser>()> make_denoiser;  // The loop calls this after it has loaded the network.
  Guidance guidance;
  Expert expert = Expert::low_noise;
};

// A run goes through one schedule, for a whole clip, one of its stages, or one chunk.
struct SamplingRun {
  // The loop holds at most this much host memory for a sample of this size.
  int64_t host_bytes(const Streams& sample) const;

  SchedulerConfig scheduler;
  Schedule schedule;
  std::vector<Phase> phases;
  std::vector<KnownLatents> known;  // Entry i belongs to stream i. Later streams may have no entry.
  ReuseRule reuse;

  // `as_latents` returns views of the streams in the layout of the VAE's latents.
  std::function<Latents(const Streams&)> as_latents = [](const Streams& x) { return Latents{x[0]}; };
  // If set, `noise_after` supplies the video noise that a sampler adds after a step, in place of the loop's draws.
  std::function<Tensor(int64_t step)> noise_after;

  bool is_second_stage = false;
  std::optional<int64_t> chunk_start;  // A chunk starts at this frame of the video.
};

// The loop takes a job's steps, one run after another. It hands over a snapshot after each step. When a job resumes,
// the loop skips the finished steps, and gives each finished run its saved result.
class DenoisingLoop {
 public:
  // The hooks must outlive the loop.
  DenoisingLoop(const Job& job, const Hooks& hooks)
      : hooks_(hooks),
        total_steps_(job.steps()),
        saved_steps_(saved() != nullptr ? saved()->step : 0),
        noise_(job.settings().seed + 1),
        further_noise_(job.settings().seed + 2) {}

  // The network is loaded unless it is the one that was loaded last.
  void load(AnyNetwork& network);

  // The runs from here on make a window, which adds its first frame at `frame` of the video. Its snapshots include
  // `past`, which is what it needs of the windows before it.
  void start_window(int64_t frame, uint64_t seed, std::map<std::string, Tensor> past);
  // The job has `count` windows of equal steps. The result is how many of them end before the saved snapshot.
  int64_t skip_finished_windows(int64_t count);
  const Snapshot* saved() const { return hooks_.snapshots != nullptr ? hooks_.snapshots->saved() : nullptr; }

  // Samplers add this generator's noise. A job whose `noise_after` draws from it needs to save no generator of its own.
  Noise& noise() { return noise_; }

  // `first` is the sample as the transformer sees it, known latents included. The result is the sample at the end of
  // the schedule.
  Streams sample(const SamplingRun& run, const Streams& first);

 private:
  class Runner;

  int64_t steps_to_skip() const { return std::max<int64_t>(saved_steps_ - steps_done_, 0); }

  const Hooks& hooks_;
  int64_t total_steps_;
  int64_t saved_steps_;
  int64_t steps_done_ = 0;
  // The current window began after this many steps, at this frame.
  std::optional<int64_t> window_step_;
  int64_t window_frame_ = 0;
  Noise noise_;  // Its seed is the job's plus 1, as in ComfyUI.
  Noise further_noise_;
  const AnyNetwork* loaded_ = nullptr;
  // Every snapshot of this window has these tensors: its past, and the results of its earlier runs.
  std::map<std::string, Tensor> carried_;
  int64_t runs_done_ = 0;  // This counts the runs of this window.
};

// The phase runs on the planner's network, with a sample of placeholders. The result is the work of all its steps.
Work plan_phase(Planner& planner, const Phase& phase, const Streams& sample);

}  // namespace mutoscope
