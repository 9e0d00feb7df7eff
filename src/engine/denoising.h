#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>
#include "core/noise.h"
#include "engine/denoiser.h"
#include "engine/known_latents.h"
#include "engine/planner.h"
#include "sampling/guidance.h"
#include "sampling/reuse.h"
#include "sampling/schedule.h"

namespace mutoscope {

// Consecutive steps that one transformer takes.
struct Phase {
  AnyNetwork& network;
  int64_t steps;
  std::function<std::unique_ptr<Denoiser>()> make_denoiser;  // It is called once the network is loaded.
  Guidance guidance;
  Expert expert = Expert::low_noise;
};

// One way down a schedule: a whole clip, one of its stages, or one chunk.
struct SamplingRun {
  // The most that the loop holds on the host for samples like these.
  int64_t host_bytes(const Streams& sample) const;

  SchedulerConfig scheduler;
  Schedule schedule;
  std::vector<Phase> phases;
  std::vector<KnownLatents> known;  // It has one for each of the first streams.
  ReuseRule reuse;

  // Views the streams as the VAE's latents.
  std::function<Latents(const Streams&)> as_latents = [](const Streams& x) { return Latents{x[0]}; };
  // If it is set, it gives the video's noise that a sampler adds after a step, in place of the loop's own draws.
  std::function<Tensor(int64_t step)> noise_after;

  bool is_second_stage = false;
  std::optional<int64_t> chunk_start;  // A chunk starts at this frame of the video.
};

// Takes a job's steps, run after run.
class DenoisingLoop {
 public:
  // The hooks must outlive it.
  DenoisingLoop(const Job& job, const Hooks& hooks)
      : hooks_(hooks), total_steps_(job.steps()), noise_(job.settings().seed + 1) {}

  // Loads the network, unless it is the one that was loaded last.
  void load(AnyNetwork& network);

  // Gives the sample at the end of the schedule.
  Streams sample(const SamplingRun& run, const Streams& first);

 private:
  class Runner;

  const Hooks& hooks_;
  int64_t total_steps_;
  int64_t steps_done_ = 0;
  Noise noise_;  // For what samplers add. ComfyUI seeds it so.
  const AnyNetwork* loaded_ = nullptr;
};

// Runs a phase on the planner's network, for a sample of placeholders, and gives the work of all its steps.
Work plan_phase(Planner& planner, const Phase& phase, const Streams& sample);

}  // namespace mutoscope
