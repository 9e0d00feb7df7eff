#include "core/noise.h"
#include "models/wan/transformer.h"
#include "pipelines/planner.h"
#include "pipelines/wan/jobs.h"
#include "sampling/guidance.h"
#include "sampling/solver.h"

namespace mutoscope::wan {
namespace {

// The sample, the solver's history and the velocities.
constexpr int64_t kHostCopiesOfLatents = 8;

// One expert's predictions for one job.
class Denoiser {
 public:
  Denoiser(const Transformer& transformer, const Settings& settings, std::span<const T5Prompt> prompts, Expert expert)
      : transformer_(transformer),
        guidance_(static_cast<float>(settings.guidance_of(expert))),
        positions_(transformer.prepare_positions(settings.latents)) {
    for (const T5Prompt& prompt : prompts.first(settings.is_guided(expert) ? 2 : 1)) {
      texts_.push_back(transformer.prepare_text(prompt.embeddings, prompt.padding));
    }
  }

  // Progress runs to 1.
  Tensor velocity(const Tensor& latents, float timestep, const ProgressSink& progress) const {
    const Transformer::Step step = transformer_.prepare_step(latents, timestep);
    std::vector<Tensor> passes;
    passes.reserve(texts_.size());
    for (const Transformer::Text& text : texts_) {
      passes.push_back(transformer_.forward(step, text, positions_, [&](double done) {
        progress((static_cast<double>(passes.size()) + done) / static_cast<double>(texts_.size()));
      }));
    }
    Tensor conditional = transformer_.unpatchify(passes[0], latents.shape());
    if (passes.size() == 1) return conditional;
    const Tensor unconditional = transformer_.unpatchify(passes[1], latents.shape());
    if (!conditional.is_placeholder()) guide(conditional.floats(), unconditional.floats(), guidance_);
    return conditional;
  }

 private:
  const Transformer& transformer_;
  float guidance_;
  Tensor positions_;
  std::vector<Transformer::Text> texts_;
};

class WanJob final : public Job {
 public:
  WanJob(const Variant& variant, Settings settings, std::vector<T5Prompt> prompts, Tensor noise)
      : variant_(variant), settings_(std::move(settings)), prompts_(std::move(prompts)), noise_(std::move(noise)) {}

  const Request& settings() const override { return settings_.request; }
  int64_t steps() const override { return settings_.schedule.steps(); }
  Latents placeholders() const override { return {Tensor::placeholder(settings_.latents)}; }

  void plan(Planner& planner) const override {
    const std::vector<T5Prompt> prompts = plan_t5(prompts_, planner);
    for (const Expert expert : variant_.experts()) {
      auto& network = planner.networks().get<Transformer>(variant_.transformer_name(expert));
      double flops = 0;
      if (settings_.steps_of(expert) > 0) {
        network.weights.load(Planner::ignore);
        const Denoiser denoiser(network.model, settings_, prompts, expert);
        flops = planner.take_flops();
        denoiser.velocity(placeholders().video, 0, Planner::ignore);
        flops += planner.take_flops() * static_cast<double>(settings_.steps_of(expert));
      }
      planner.record(network, flops, kHostCopiesOfLatents * f32_bytes(settings_.latents));
    }
  }

  void encode_prompts(Networks& networks, const ProgressSink& progress) override {
    encode_with_t5(prompts_, networks, progress);
  }

  Latents denoise(Networks& networks, const Hooks& hooks) const override {
    const Tensor latents = noise_ ? convert(noise_, DType::f32) : Noise(settings().seed).normal(settings_.latents);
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
          denoiser.emplace(network.model, settings_, prompts_, expert);
          reuse.emplace(networks.ops(), settings_.reuse,
                        [&network](const Tensor& x) { return network.model.embed(x); });
        }
        const bool skips = reuse->skips([&] { return network.model.patchify(latents); }, step, step + 1 == steps());
        if (!skips) velocity = denoiser->velocity(latents, settings_.schedule.timesteps[step], progress);
        count_step(hooks.cache, skips);
        solver.step(latents.floats(), velocity.floats());
        check_latents(latents, step, steps());
      }
    }
    return {latents};
  }

 private:
  const Variant& variant_;
  Settings settings_;
  std::vector<T5Prompt> prompts_;
  Tensor noise_;
};

}  // namespace

std::unique_ptr<Job> make_job(const Variant& variant, Settings settings, std::vector<T5Prompt> prompts, Tensor noise) {
  return std::make_unique<WanJob>(variant, std::move(settings), std::move(prompts), std::move(noise));
}

}  // namespace mutoscope::wan
