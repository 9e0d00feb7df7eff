#include "core/noise.h"
#include "engine/planner.h"
#include "families/wan/conditioning.h"
#include "families/wan/jobs.h"
#include "families/wan/networks/transformer.h"
#include "sampling/guidance.h"
#include "sampling/solver.h"

namespace mutoscope::wan {
namespace {

// The sample, the solver's history and the velocities.
constexpr int64_t kHostCopiesOfLatents = 8;

// One expert's predictions for one job.
class Denoiser {
 public:
  Denoiser(const Network<Transformer>& network, const Settings& settings, std::span<const T5Prompt> prompts,
           const Condition& condition, Expert expert)
      : weights_(network.weights),
        transformer_(network.model),
        condition_(condition),
        guidance_(static_cast<float>(settings.guidance_of(expert))),
        passes_(settings.is_guided(expert) ? 2 : 1),
        positions_(transformer_.prepare_positions(settings.latents)) {
    std::vector<KeysAndValues> image;
    for (size_t pass = 0; pass < passes_; ++pass) {
      if (!weights_.ranks().runs_pass(pass)) continue;
      if (condition.features && image.empty()) image = transformer_.prepare_image(condition.features);
      texts_[pass] = transformer_.prepare_text(prompts[pass].embeddings, prompts[pass].padding);
      texts_[pass].image = image;
    }
  }

  // Progress runs to 1.
  Tensor velocity(const Tensor& latents, float timestep, const ProgressSink& progress) const {
    const Transformer::Step step =
        transformer_.prepare_step(condition_.input_for(latents), timestep, condition_.first_frame ? 1 : 0);
    std::map<size_t, Tensor> patches;
    for (const auto& [pass, text] : texts_) {
      const auto finished = static_cast<double>(patches.size());
      patches[pass] = transformer_.forward(step, text, positions_, [&](double done) {
        progress((finished + done) / static_cast<double>(texts_.size()));
      });
    }
    std::vector<Tensor> velocities(passes_);
    for (size_t pass = 0; pass < passes_; ++pass)
      velocities[pass] =
          patches.contains(pass) ? transformer_.unpatchify(patches[pass], latents.shape()) : zeros_like(latents);
    weights_.ranks().sum_over_passes(weights_.ops(), velocities);
    if (passes_ == 2 && !latents.is_placeholder()) guide(velocities[0].floats(), velocities[1].floats(), guidance_);
    return velocities[0];
  }

 private:
  const WeightSet& weights_;
  const Transformer& transformer_;
  const Condition& condition_;
  float guidance_;
  size_t passes_;
  Tensor positions_;
  std::map<size_t, Transformer::Text> texts_;  // of the passes that run here
};

class WanJob final : public Job {
 public:
  WanJob(const Variant& variant, Settings settings, std::vector<T5Prompt> prompts, Tensor noise, const NoteSink& note)
      : variant_(variant), settings_(std::move(settings)), prompts_(std::move(prompts)), noise_(std::move(noise)) {
    if (!settings_.pictures.empty()) conditioner_.emplace(variant, settings_, note);
  }

  const Request& settings() const override { return settings_.request; }
  int64_t steps() const override { return settings_.schedule.steps(); }
  Latents placeholders() const override { return {Tensor::placeholder(settings_.latents)}; }
  std::vector<std::string> files() const override {
    return {settings().inputs, settings().init_image, settings().end_image};
  }

  std::optional<int64_t> high_noise_steps() const {
    return variant_.has_two_experts() ? std::optional(settings_.high_noise_steps) : std::nullopt;
  }
  int64_t passes() const override { return settings_.is_guided() ? 2 : 1; }

  void plan(Planner& planner) const override {
    const std::vector<T5Prompt> prompts = plan_t5(prompts_, planner);
    const Condition condition = conditioner_ ? completed(conditioner_->plan(planner)) : Condition();
    for (const Expert expert : variant_.experts()) {
      auto& network = planner.networks().get<Transformer>(variant_.transformer_name(expert));
      Work work;
      if (settings_.steps_of(expert) > 0) {
        network.weights.load(Planner::ignore);
        const Denoiser denoiser(network, settings_, prompts, condition, expert);
        work = planner.take_work();
        denoiser.velocity(placeholders().video, 0, Planner::ignore);
        work += planner.take_work() * static_cast<double>(settings_.steps_of(expert));
      }
      // Each step joins the condition to a copy of the latents.
      planner.record(network, work, kHostCopiesOfLatents * f32_bytes(settings_.latents) + 3 * condition.bytes());
    }
  }

  void encode_prompts(Networks& networks, const ProgressSink& progress) override {
    if (!conditioner_) return encode_with_t5(prompts_, networks, progress);
    encode_with_t5(prompts_, networks, [&](double done) { progress(done / 2); });
    condition_ = conditioner_->encode(networks, networks.ranks().leads() ? settings().output : "",
                                      [&](double done) { progress((1 + done) / 2); });
    condition_ = completed(condition_);
    conditioner_.reset();
  }

  Latents denoise(Networks& networks, const Hooks& hooks) const override {
    const Tensor latents = noise_ ? convert(noise_, DType::f32) : Noise(settings().seed).normal(settings_.latents);
    condition_.pin(latents);
    Solver solver(settings_.scheduler, settings_.schedule);
    int64_t step = 0;
    for (const Expert expert : variant_.experts()) {
      auto& network = networks.get<Transformer>(variant_.transformer_name(expert));
      std::optional<Denoiser> denoiser;
      std::optional<Reuse> reuse;
      Tensor velocity;
      for (const int64_t end = step + settings_.steps_of(expert); step < end; ++step) {
        const bool changed = hooks.bind({expert, step});
        if (!denoiser) hooks.load(network);
        const auto progress = [&](double done) { hooks.progress(static_cast<double>(step) + done); };
        progress(0);
        // New weights outdate the text's keys and values, and the last velocity.
        if (!denoiser || !reuse || changed) {
          denoiser.emplace(network, settings_, prompts_, condition_, expert);
          reuse.emplace(network.weights, settings_.reuse,
                        [&network](const Tensor& x) { return network.model.embed(x); });
        }
        const bool skips = reuse->skips([&] { return network.model.patchify(condition_.input_for(latents)); }, step,
                                        step + 1 == steps());
        if (!skips) velocity = denoiser->velocity(latents, settings_.schedule.timesteps[step], progress);
        count_step(hooks.cache, skips);
        solver.step(latents.floats(), velocity.floats());
        condition_.pin(latents);
        check_latents(latents, step, steps());
        hooks.preview({step, latents, velocity, settings_.schedule.sigmas[step + 1]});
        if (step + 1 < steps()) hooks.reach(midway(step + 1, latents));
      }
    }
    return {latents};
  }

 private:
  Midway midway(int64_t done, const Tensor& latents) const {
    const std::vector<float>& sigmas = settings_.schedule.sigmas;
    Midway midway{done, {convert(latents, DType::f32)}, {sigmas.begin() + done, sigmas.end()}};
    // Otherwise the boundary divides the remaining levels as it did.
    if (settings().high_noise_steps) midway.high_noise_steps = std::max<int64_t>(settings_.high_noise_steps - done, 0);
    return midway;
  }

  // Fun Inpaint 5B takes I2V's channels, and also holds the first frame as TI2V does.
  Condition completed(Condition condition) const {
    if (!condition.channels || !variant_.is_5b()) return condition;
    const Tensor& all = condition.channels;
    condition.first_frame = all.slice(0, TransformerConfig::kMaskChannels, all.size(0)).slice(1, 0, 1);
    return condition;
  }

  const Variant& variant_;
  Settings settings_;
  std::vector<T5Prompt> prompts_;
  Tensor noise_;
  mutable std::optional<Conditioner> conditioner_;  // planning chooses its tiles
  Condition condition_;
};

}  // namespace

std::unique_ptr<Job> make_job(const Variant& variant, Settings settings, std::vector<T5Prompt> prompts, Tensor noise,
                              const NoteSink& note) {
  return std::make_unique<WanJob>(variant, std::move(settings), std::move(prompts), std::move(noise), note);
}

std::optional<int64_t> high_noise_steps_of(const Job& job) {
  const auto* own = dynamic_cast<const WanJob*>(&job);
  return own != nullptr ? own->high_noise_steps() : std::nullopt;
}

}  // namespace mutoscope::wan
