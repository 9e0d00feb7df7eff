#include "core/noise.h"
#include "engine/denoiser.h"
#include "engine/denoising.h"
#include "engine/planner.h"
#include "families/wan/codecs.h"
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
    Transformer::Step step = transformer_.prepare_step(condition_.input_for(x[0]), timestep, condition_.clean_frames);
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
      : variant_(variant),
        settings_(std::move(settings)),
        windows_(settings_.timeline, {settings_.latents}, {}, codecs_of(variant.model(), settings_.space_stride)),
        prompts_(std::move(prompts)),
        noise_(std::move(noise)) {
    if (!settings_.images.empty()) conditioner_.emplace(variant, settings_, note);
    if (variant.is_vace()) control_encoder_.emplace(variant, settings_, note);
  }

  const Request& settings() const override { return settings_.request; }
  int64_t steps() const override { return settings_.timeline.count() * settings_.schedule.steps(); }
  Latents placeholders() const override { return windows_.placeholders(); }
  const Footage* footage() const override { return settings_.timeline.footage.get(); }
  std::vector<int64_t> chunk_starts() const override { return settings_.timeline.starts(); }
  Message ways_to_shrink() const override { return settings_.timeline.ways_to_shrink(); }
  int64_t passes() const override { return settings_.is_guided() ? 2 : 1; }
  bool splits_sequence() const override { return true; }

  std::optional<int64_t> high_noise_steps() const override {
    return variant_.has_two_experts() ? std::optional(settings_.high_noise_steps) : std::nullopt;
  }

  void plan(Planner& planner) const override {
    const std::vector<Prompt> prompts = plan_prompts(t5_encoder(), prompts_, planner);
    const Timeline& timeline = settings_.timeline;
    const GivenLatents given = windows_.plan(planner, bytes_of(prompts))[0];
    if (conditioner_) conditioner_->plan(planner);
    const Control control = control_encoder_ ? control_encoder_->plan(planner) : Control();
    const Condition condition = condition_for(timeline.windows.back(), given, control);
    const std::vector<Prompt> own = prompts_for(timeline.windows.back(), settings(), prompts);
    const Streams sample{Tensor::placeholder(settings_.sample())};
    const SamplingRun run = run_on(planner.networks(), own, condition, given, sample);
    // Each step joins the condition to a copy of the latents.
    const int64_t host_bytes = run.host_bytes(sample) + 3 * condition.bytes() + given.bytes();
    for (const Phase& phase : run.phases)
      planner.record(phase.network, plan_phase(planner, phase, sample) * static_cast<double>(timeline.count()),
                     host_bytes);
  }

  void encode_prompts(Networks& networks, const ProgressSink& progress) override {
    const bool has_clip = settings_.timeline.has_clip();
    const double parts = 1 + (has_clip ? 1 : 0) + (conditioner_ || control_encoder_ ? 1 : 0);
    const auto show_part = [&](double part) { return [&, part](double done) { progress((part + done) / parts); }; };
    encode_prompts_with(t5_encoder(), prompts_, networks, show_part(0));
    windows_.encode(networks, settings(), show_part(1));
    const std::string output = output_of(settings(), networks);
    if (conditioner_) conditioner_->encode(networks, output, show_part(parts - 1));
    if (control_encoder_) control_ = control_encoder_->encode(networks, output, show_part(parts - 1));
    control_encoder_.reset();
  }

  Latents denoise(Networks& networks, const Hooks& hooks) const override {
    DenoisingLoop loop(*this, hooks);
    return windows_.run(loop, hooks, [&](const Window& window, const std::vector<GivenLatents>& given) {
      const Streams noise{noise_.first ? convert(noise_.first, DType::f32)
                                       : Noise(window.seed).normal(settings_.sample())};
      const std::vector<Prompt> prompts = prompts_for(window, settings(), prompts_);
      const Condition condition = condition_for(window, given[0], control_);
      const SamplingRun run = run_on(networks, prompts, condition, given[0], noise);
      given[0].start_from_clip(run, noise);
      return std::vector{copy_of(run.as_latents(loop.sample(run, noise)))};
    });
  }

 private:
  Condition condition_for(const Window& window, const GivenLatents& given, const Control& control) const {
    const Tensor& past = given.past.video;
    Condition condition = conditioner_ ? conditioner_->for_window(window, past) : Condition();
    if (control.frames) condition.control = control.for_window(window, past);
    if (condition.first_frame) condition.clean_frames = 1;
    if (past && variant_.takes_clean_frames()) condition.clean_frames = past.size(1);
    return condition;
  }

  SamplingRun run_on(Networks& networks, const std::vector<Prompt>& prompts, const Condition& condition,
                     const GivenLatents& given, const Streams& sample) const {
    const int64_t references = settings_.reference_frames;
    SamplingRun run{
        .scheduler = settings_.scheduler,
        .schedule = settings_.schedule,
        .reuse = settings_.reuse,
        .as_latents = [references](const Streams& x) { return Latents{x[0].slice(1, references, x[0].size(1))}; }};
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
    given.add_to(run, sample, variant_.takes_clean_frames() ? GivenLatents::Past::clean : GivenLatents::Past::noised);
    if (noise_.later) run.noise_after = [this](int64_t step) { return noise_.later[step]; };
    return run;
  }

  const Variant& variant_;
  Settings settings_;
  WindowRunner windows_;
  std::vector<Prompt> prompts_;
  GivenNoise noise_;
  // These two are mutable because planning chooses their tiles.
  mutable std::optional<Conditioner> conditioner_;
  mutable std::optional<ControlEncoder> control_encoder_;
  Control control_;
};

}  // namespace

std::unique_ptr<Job> make_job(const Variant& variant, Settings settings, std::vector<Prompt> prompts, GivenNoise noise,
                              const NoteSink& note) {
  return std::make_unique<WanJob>(variant, std::move(settings), std::move(prompts), std::move(noise), note);
}

}  // namespace mutoscope::wan
