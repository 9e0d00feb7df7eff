#include "engine/denoising.h"

#include <algorithm>
#include "core/text.h"
#include "sampling/samplers.h"

namespace mutoscope {
namespace {

int64_t count_of(const Streams& streams) {
  int64_t total = 0;
  for (const Tensor& stream : streams) total += stream.count();
  return total;
}

// The result holds views of `flat`, with the shapes of `like`.
Streams views_of(const Tensor& flat, const Streams& like) {
  Streams views;
  for (int64_t start = 0; const Tensor& stream : like) {
    views.push_back(flat.slice(0, start, start + stream.count()).reshape(stream.shape()));
    start += stream.count();
  }
  return views;
}

void copy_streams(const Streams& from, const Streams& to) {
  for (size_t i = 0; i < from.size(); ++i) copy_elements(from[i], to[i]);
}

// Each team of ranks runs some passes and uses zeros for the rest, so one sum gives every rank all the passes.
Streams guided_velocity(const Phase& phase, Denoiser& denoiser, const Streams& x, NoiseLevel level,
                        const ProgressSink& progress) {
  const Ranks& ranks = phase.network.weights.ranks();
  const size_t passes = phase.guidance.passes();
  std::vector<size_t> own;
  for (size_t pass = 0; pass < passes; ++pass) {
    if (ranks.runs_pass(pass)) own.push_back(pass);
  }
  const std::vector<Streams> results =
      own.empty() ? std::vector<Streams>() : denoiser.velocities(x, level.timestep, own, progress);

  std::vector<Tensor> all;  // [streams, passes]
  for (size_t stream = 0; stream < x.size(); ++stream) {
    auto next = results.begin();
    for (size_t pass = 0; pass < passes; ++pass)
      all.push_back(ranks.runs_pass(pass) ? (*next++)[stream] : zeros_like(x[stream]));
  }
  ranks.sum_over_passes(phase.network.weights.ops(), all);

  Streams guided;
  for (size_t stream = 0; stream < x.size(); ++stream) {
    const std::span<const Tensor> velocities = std::span(all).subspan(stream * passes, passes);
    if (!x[stream].is_placeholder()) phase.guidance.apply(stream, velocities, x[stream], level.sigma);
    guided.push_back(velocities[0]);
  }
  return guided;
}

}  // namespace

// A Runner holds one run's state. The sample, velocity and clean prediction are each one flat tensor, as samplers need.
class DenoisingLoop::Runner {
 public:
  Runner(DenoisingLoop& loop, const SamplingRun& run, const Streams& first)
      : loop_(loop),
        hooks_(loop.hooks_),
        run_(run),
        x_(Tensor::empty({count_of(first)})),
        velocity_(Tensor::empty(x_.shape())),
        clean_(Tensor::empty(x_.shape())),
        streams_(views_of(x_, first)) {
    copy_streams(first, streams_);
    for (size_t i = 0; i < run_.known.size(); ++i) run_.known[i].unsee(streams_[i]);
    hold_known_latents();
  }

  // The result is the sample, once the last step has been taken.
  const Streams& finish() const {
    const std::string name = concat("stage.", loop_.runs_done_++);
    if (loop_.steps_to_skip() == 0) {
      settle(streams_);
    } else if (run_.chunk_start) {
      const Tensor video = run_.as_latents(streams_).video;
      copy_elements(hooks_.snapshots->recall_chunk(video.shape()), video);
    } else {
      copy_elements(loop_.saved()->tensor(name, x_.shape()), x_);
    }
    if (hooks_.snapshots != nullptr && !run_.chunk_start && loop_.steps_done_ < loop_.total_steps_)
      loop_.carried_[name] = copy_of(x_);
    return streams_;
  }

  void run_phase(const Phase& phase) {
    std::unique_ptr<Denoiser> denoiser;
    Reuse reuse(phase.network.weights, run_.reuse, [&denoiser](const Tensor& rows) { return denoiser->embed(rows); });
    const int64_t skipped = std::min(phase.steps, loop_.steps_to_skip());
    if (skipped > 0) skip(phase, skipped, denoiser);
    if (skipped > 0 && loop_.steps_to_skip() == 0) restore(*loop_.saved(), reuse);

    for (int64_t i = skipped; i < phase.steps; ++i) {
      const bool has_new_weights = begin_step(phase, denoiser);
      const bool skips =
          reuse.skips([&] { return denoiser->input_rows(seen(streams_)); }, step(), has_new_weights || is_last_step());
      count_step(hooks_.cache, skips);
      const auto denoise = [&](const Tensor& x, NoiseLevel level) {
        if (!skips) compute_velocity(phase, *denoiser, x, level);
        return prediction_at(x, level.sigma, skips && run_.reuse.repeats_clean_sample);
      };
      sampler_named(run_.scheduler.sampler)
          .advance({x_, run_.schedule, run_.scheduler, denoise, [this] { return draw_noise(); }}, state_);
      hold_known_latents();
      check_latents(x_, loop_.steps_done_, loop_.total_steps_);
      const int64_t finished = loop_.steps_done_++;
      if (hooks_.snapshots != nullptr) hooks_.snapshots->reach(snapshot(reuse));
      if (!run_.chunk_start) hooks_.preview(finished, run_.as_latents(seen(views_of(clean_, streams_))).video);
    }
  }

 private:
  // The result is true if the weights have changed.
  bool begin_step(const Phase& phase, std::unique_ptr<Denoiser>& denoiser) const {
    const bool has_new_weights = hooks_.bind(position_for(phase.expert));
    loop_.load(phase.network);
    show_progress(0);
    if (!denoiser) denoiser = phase.make_denoiser();
    if (has_new_weights) denoiser->on_new_weights();
    phase.network.weights.ops().begin_step(step());
    return has_new_weights;
  }

  // If the transformer has more to do, the denoiser and the LoRAs end up as the skipped steps would have left them.
  void skip(const Phase& phase, int64_t steps, std::unique_ptr<Denoiser>& denoiser) {
    const bool goes_on = steps < phase.steps || run_.chunk_start;
    for (const int64_t count : {steps - 1, int64_t{1}}) {
      if (goes_on) begin_step(phase, denoiser);
      loop_.steps_done_ += count;
      state_.step += count;
    }
  }

  // A skipped step repeats one of the last two predictions.
  const Tensor& repeated() const { return run_.reuse.repeats_clean_sample ? clean_ : velocity_; }
  static Tensor copy_of(const Tensor& flat) { return Tensor::from(flat.floats(), flat.shape()); }

  Snapshot snapshot(const Reuse& reuse) const {
    Snapshot all{.step = loop_.steps_done_, .tensors = loop_.carried_};
    all.tensors["sample"] = copy_of(x_);
    for (size_t i = 0; i < state_.clean.size(); ++i) all.tensors[concat("sampler.clean.", i)] = state_.clean[i];
    if (state_.previous_x) all.tensors["sampler.previous"] = state_.previous_x;
    if (run_.reuse.threshold > 0) all.tensors["reuse.output"] = copy_of(repeated());
    all.set_reuse("reuse", reuse);
    all.set_noise("noise", loop_.noise_);
    all.set_noise("further_noise", loop_.further_noise_);
    return all;
  }

  void restore(const Snapshot& saved, Reuse& reuse) {
    const auto like_x = [&](const std::string& name) { return saved.tensor(name, x_.shape()); };
    copy_elements(like_x("sample"), x_);
    for (size_t i = 0; saved.tensors.contains(concat("sampler.clean.", i)); ++i)
      state_.clean.push_back(like_x(concat("sampler.clean.", i)));
    if (saved.tensors.contains("sampler.previous")) state_.previous_x = like_x("sampler.previous");
    if (run_.reuse.threshold > 0) copy_elements(like_x("reuse.output"), repeated());
    saved.restore_reuse("reuse", reuse);
    loop_.noise_ = saved.noise("noise");
    loop_.further_noise_ = saved.noise("further_noise");
    hooks_.snapshots->arrive();
  }

  int64_t step() const { return static_cast<int64_t>(state_.step); }

  // Chunks count as one run here, since each ends where the next begins.
  bool is_last_step() const {
    return run_.chunk_start ? loop_.steps_done_ + 1 == loop_.total_steps_ : step() + 1 == run_.schedule.steps();
  }

  StepPosition position_for(Expert expert) const {
    if (run_.chunk_start) return {.expert = expert, .step = step(), .frame = *run_.chunk_start};
    return {expert, loop_.steps_done_ - loop_.window_step_.value_or(0),
            run_.is_second_stage ? std::optional(step()) : std::nullopt, loop_.window_frame_};
  }

  void show_progress(double share_of_step) const {
    hooks_.progress(static_cast<double>(std::max(loop_.steps_done_, loop_.saved_steps_)) + share_of_step);
  }

  void hold_known_latents() const {
    for (size_t i = 0; i < run_.known.size(); ++i) run_.known[i].hold(streams_[i]);
  }

  void settle(const Streams& clean) const {
    for (size_t i = 0; i < run_.known.size(); ++i) run_.known[i].settle(clean[i]);
  }

  Streams seen(Streams x) const {
    for (size_t i = 0; i < run_.known.size(); ++i) x[i] = run_.known[i].seen(x[i]);
    return x;
  }

  void compute_velocity(const Phase& phase, Denoiser& denoiser, const Tensor& x, NoiseLevel level) const {
    const Streams sample = views_of(x, streams_);
    const Streams guided =
        guided_velocity(phase, denoiser, seen(sample), level, [this](double done) { show_progress(done); });
    for (size_t i = 0; i < run_.known.size(); ++i) run_.known[i].steer(guided[i], sample[i], level.sigma);
    copy_streams(guided, views_of(velocity_, streams_));
  }

  // The clean sample is derived from the velocity or, if `keeps_clean` is set, the velocity from the clean sample.
  Prediction prediction_at(const Tensor& sample, float sigma, bool keeps_clean) const {
    const std::span<const float> x = sample.floats();
    const std::span<float> velocity = velocity_.floats();
    const std::span<float> clean = clean_.floats();
    if (keeps_clean) {
      for (size_t i = 0; i < x.size(); ++i) velocity[i] = (x[i] - clean[i]) / sigma;
    } else {
      for (size_t i = 0; i < x.size(); ++i) clean[i] = x[i] - sigma * velocity[i];
    }
    return {velocity, clean};
  }

  // One flat draw fills the video and then the audio, in the layout of the VAE's latents, not the family's own layout.
  // Tokens that are no part of the video, such as a keyframe's, get their noise from a generator of their own.
  Tensor draw_noise() const {
    const Latents own = run_.as_latents(streams_);
    const bool has_further_tokens = own.video.count() + (own.audio ? own.audio.count() : 0) < x_.count();
    Tensor noise = has_further_tokens ? loop_.further_noise_.normal(x_.shape()) : Tensor::empty(x_.shape());
    const Latents latents = run_.as_latents(views_of(noise, streams_));
    const Streams places = latents.audio ? Streams{latents.video, latents.audio} : Streams{latents.video};
    copy_streams(run_.noise_after ? Streams{run_.noise_after(step())}
                                  : views_of(loop_.noise_.normal({count_of(places)}), places),
                 places);
    return noise;
  }

  DenoisingLoop& loop_;
  const Hooks& hooks_;
  const SamplingRun& run_;
  Tensor x_;
  Tensor velocity_;
  Tensor clean_;
  Streams streams_;  // These are views of x_.
  SamplerState state_;
};

// The copies are the sample, its initial value, the velocity, the clean prediction, the sampler's history and the
// guidance sums.
int64_t SamplingRun::host_bytes(const Streams& sample) const {
  int64_t copies = 0;
  for (const Phase& phase : phases) copies = std::max(copies, 8 + static_cast<int64_t>(phase.guidance.passes()));
  int64_t bytes = copies * f32_bytes({count_of(sample)});
  for (const KnownLatents& stream : known) bytes += stream.bytes();
  return bytes;
}

void DenoisingLoop::load(AnyNetwork& network) {
  if (std::exchange(loaded_, &network) != &network) hooks_.load(network);
}

void DenoisingLoop::start_window(int64_t frame, uint64_t seed, std::map<std::string, Tensor> past) {
  carried_ = std::move(past);
  runs_done_ = 0;
  window_step_ = steps_done_;
  window_frame_ = frame;
  noise_ = Noise(seed + 1);
  further_noise_ = Noise(seed + 2);
}

int64_t DenoisingLoop::skip_finished_windows(int64_t count) {
  const int64_t steps = total_steps_ / count;
  const int64_t finished = saved_steps_ == 0 ? 0 : (saved_steps_ - 1) / steps;
  steps_done_ = finished * steps;
  return finished;
}

Streams DenoisingLoop::sample(const SamplingRun& run, const Streams& first) {
  Runner runner(*this, run, first);
  for (const Phase& phase : run.phases) runner.run_phase(phase);
  return runner.finish();
}

// The first step is traced separately, since it includes the denoiser's one-time preparation.
Work plan_phase(Planner& planner, const Phase& phase, const Streams& sample) {
  if (phase.steps == 0) return {};
  phase.network.weights.load(Planner::ignore);
  const std::unique_ptr<Denoiser> denoiser = phase.make_denoiser();
  const auto trace_step = [&] {
    guided_velocity(phase, *denoiser, sample, {1, 0}, Planner::ignore);
    return planner.take_work();
  };
  const Work first = trace_step();
  const Work later = trace_step();
  planner.add_steps(phase.steps, later);
  return first + later * static_cast<double>(phase.steps - 1);
}

}  // namespace mutoscope
