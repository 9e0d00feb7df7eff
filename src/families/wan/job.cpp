#include "core/noise.h"
#include "engine/denoiser.h"
#include "engine/denoising.h"
#include "engine/planner.h"
#include "families/wan/conditioning.h"
#include "families/wan/control.h"
#include "families/wan/jobs.h"
#include "families/wan/networks/transformer.h"

namespace mutoscope::wan {
namespace {

class WanDenoiser final : public Denoiser {
 public:
  WanDenoiser(const Transformer& transformer, const Shape& latents, const std::vector<Prompt>& prompts,
              const Condition& condition, double vace_strength)
      : transformer_(transformer),
        prompts_(prompts),
        condition_(condition),
        positions_(transformer.prepare_positions(latents)) {
    if (condition.control) guide_ = transformer.prepare_guide(condition.control, static_cast<float>(vace_strength));
  }

  // Each number in `passes` is an index into the prompts.
  std::vector<Streams> velocities(const Streams& x, float timestep, std::span<const size_t> passes,
                                  const ProgressSink& progress) override {
    if (texts_.empty()) prepare_texts(passes);
    Transformer::Step step =
        transformer_.prepare_step(condition_.input_for(x[0]), timestep, condition_.first_frame ? 1 : 0);
    step.guide = guide_;
    std::vector<Streams> results;
    for (const Tensor& patches : transformer_.forward(step, texts_, positions_, progress))
      results.push_back({transformer_.unpatchify(patches, x[0].shape())});
    return results;
  }

  void on_new_weights() override { texts_.clear(); }

  Tensor input_rows(const Streams& x) const override { return transformer_.patchify(condition_.input_for(x[0])); }
  Tensor embed(const Tensor& rows) const override { return transformer_.embed(rows); }

 private:
  void prepare_texts(std::span<const size_t> passes) {
    const std::vector<KeysAndValues> image =
        condition_.features ? transformer_.prepare_image(condition_.features) : std::vector<KeysAndValues>();
    for (const size_t pass : passes)
      texts_.emplace_back(transformer_.prepare_text(prompts_[pass].embeddings, prompts_[pass].padding)).image = image;
  }

  const Transformer& transformer_;
  const std::vector<Prompt>& prompts_;
  const Condition& condition_;
  Tensor positions_;
  Transformer::Guide guide_;
  std::vector<Transformer::Text> texts_;  // Each pass that runs on this rank has one Text.
};

class WanJob final : public Job {
 public:
  WanJob(const Variant& variant, Settings settings, std::vector<Prompt> prompts, GivenNoise noise, const NoteSink& note)
      : variant_(variant), settings_(std::move(settings)), prompts_(std::move(prompts)), noise_(std::move(noise)) {
    if (!settings_.images.empty()) conditioner_.emplace(variant, settings_, note);
    if (variant.is_vace()) control_encoder_.emplace(variant, settings_, note);
  }

  const Request& settings() const override { return settings_.request; }
  int64_t steps() const override { return settings_.schedule.steps(); }
  Latents placeholders() const override { return {Tensor::placeholder(settings_.latents)}; }
  int64_t passes() const override { return settings_.is_guided() ? 2 : 1; }
  bool splits_sequence() const override { return true; }

  std::optional<int64_t> high_noise_steps() const override {
    return variant_.has_two_experts() ? std::optional(settings_.high_noise_steps) : std::nullopt;
  }

  void plan(Planner& planner) const override {
    const std::vector<Prompt> prompts = plan_prompts(t5_encoder(), prompts_, planner);
    Condition condition = conditioner_ ? completed(conditioner_->plan(planner)) : Condition();
    if (control_encoder_) condition.control = control_encoder_->plan(planner).for_run({0, settings_.latents[1]});
    const SamplingRun run = run_on(planner.networks(), prompts, condition);
    const Streams sample{Tensor::placeholder(settings_.sample())};
    // Each step joins the condition to a copy of the latents.
    for (const Phase& phase : run.phases)
      planner.record(phase.network, plan_phase(planner, phase, sample), run.host_bytes(sample) + 3 * condition.bytes());
  }

  void encode_prompts(Networks& networks, const ProgressSink& progress) override {
    if (!conditioner_ && !control_encoder_) return encode_prompts_with(t5_encoder(), prompts_, networks, progress);
    encode_prompts_with(t5_encoder(), prompts_, networks, [&](double done) { progress(done / 2); });
    const std::string output = networks.ranks().leads() ? settings().output : "";
    const auto second_half = [&](double done) { progress((1 + done) / 2); };
    if (conditioner_) condition_ = completed(conditioner_->encode(networks, output, second_half));
    if (control_encoder_) control_ = control_encoder_->encode(networks, output, second_half);
    conditioner_.reset();
    control_encoder_.reset();
  }

  Latents denoise(Networks& networks, const Hooks& hooks) const override {
    const Tensor noise = noise_.first ? noise_.first : Noise(settings().seed).normal(settings_.sample());
    Condition condition = condition_;
    if (control_.frames) condition.control = control_.for_run({0, settings_.latents[1]});
    // A stopped run needs the references' frames to resume, so only the previews and the result lose them.
    Hooks own = hooks;
    own.preview = [&](int64_t step, const Tensor& clean) { hooks.preview(step, video_in(clean)); };
    const Tensor sample = DenoisingLoop(*this, own).sample(run_on(networks, prompts_, condition), {noise})[0];
    return copy_of({video_in(sample)});
  }

 private:
  Tensor video_in(const Tensor& sample) const { return sample.slice(1, settings_.reference_frames, sample.size(1)); }

  SamplingRun run_on(Networks& networks, const std::vector<Prompt>& prompts, const Condition& condition) const {
    SamplingRun run{.scheduler = settings_.scheduler, .schedule = settings_.schedule, .reuse = settings_.reuse};
    for (const Expert expert : variant_.experts()) {
      auto& network = networks.get<Transformer>(variant_.transformer_name(expert));
      const auto make_denoiser = [&, this] {
        return std::make_unique<WanDenoiser>(network.model, settings_.sample(), prompts, condition,
                                             settings().vace_strength.value_or(1));
      };
      run.phases.push_back(
          {network, settings_.steps_of(expert), make_denoiser, {.cfg_scale = settings_.guidance_of(expert)}, expert});
    }
    if (condition.first_frame) run.known.emplace_back(settings_.latents).set(1, 0, condition.first_frame);
    if (noise_.later) run.noise_after = [this](int64_t step) { return noise_.later[step]; };
    return run;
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
  std::vector<Prompt> prompts_;
  GivenNoise noise_;
  // These two are mutable because planning chooses their tiles.
  mutable std::optional<Conditioner> conditioner_;
  mutable std::optional<ControlEncoder> control_encoder_;
  Condition condition_;
  Control control_;
};

}  // namespace

std::unique_ptr<Job> make_job(const Variant& variant, Settings settings, std::vector<Prompt> prompts, GivenNoise noise,
                              const NoteSink& note) {
  return std::make_unique<WanJob>(variant, std::move(settings), std::move(prompts), std::move(noise), note);
}

}  // namespace mutoscope::wan
