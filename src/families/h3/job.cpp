#include "families/h3/job.h"

#include <algorithm>

#include "core/noise.h"
#include "engine/denoising.h"
#include "families/h3/denoiser.h"

namespace mutoscope::h3 {
namespace {

void scale_by(const Tensor& values, double factor) {
  for (float& value : values.floats()) value = static_cast<float>(value * factor);
}

// The results are views of `x`.
Latents latents_of(const Streams& x) { return {x[0], x[1].permute({2, 1, 0})}; }

class H3Job final : public Job {
 public:
  H3Job(Settings settings, std::vector<Condition> conditions, Prompt prompt, Latents noise)
      : settings_(std::move(settings)),
        conditions_(std::move(conditions)),
        prompt_(std::move(prompt)),
        noise_(std::move(noise)) {}

  const Request& settings() const override { return settings_.request; }
  bool splits_sequence() const override { return true; }
  int64_t steps() const override { return settings_.schedule.steps(); }
  Latents placeholders() const override {
    return {Tensor::placeholder(settings_.video_shape()), Tensor::placeholder(settings_.audio_shape())};
  }

  Message ways_to_shrink() const override {
    return settings().ref_images.empty() ? Job::ways_to_shrink()
                                         : message("lower {ref_image_size}, {width}, {height} or {frames}");
  }

  void plan(Planner& planner) const override {
    int64_t host_bytes = bytes_of(conditions_);
    Context context{prompt_.plan(planner, host_bytes), prompt_.vision_blocks()};
    host_bytes += context.text.bytes();
    context.conditions = plan_encoding(conditions_, planner, host_bytes);
    for (const EncodedCondition& condition : context.conditions)
      host_bytes += condition.video ? 2 * condition.video.bytes() : 0;

    const SamplingRun run = run_on(planner.networks(), context);
    const Streams sample{placeholders().video, Tensor::placeholder(audio_stream_shape())};
    const Work work = plan_phase(planner, run.phases[0], sample);
    planner.record(run.phases[0].network, work, host_bytes + run.host_bytes(sample));
  }

  void encode_prompts(Networks& networks, const ProgressSink& progress) override {
    text_ = prompt_.encode(networks, progress);
    networks.ops().backend().trim();
  }

  // One generator draws all of the noise, in diffusers' order: for each visual condition, the video and the audio.
  Latents denoise(Networks& networks, const Hooks& hooks) const override {
    const Context context{text_, prompt_.vision_blocks(), encode(conditions_, networks, hooks)};
    Noise noise(settings().seed);
    for (const EncodedCondition& condition : context.conditions) {
      if (!condition.video) continue;
      const Tensor added = noise.normal(condition.video.shape());
      std::ranges::transform(
          condition.video.floats(), added.floats(), condition.video.floats().begin(),
          [](float clean, float fresh) { return kConditionTime * clean + (1 - kConditionTime) * fresh; });
    }
    const Streams first{noise.normal(settings_.video_shape()), noise.normal(audio_stream_shape())};
    if (noise_.video) copy_elements(noise_.video, latents_of(first).video);
    if (noise_.audio) copy_elements(noise_.audio, latents_of(first).audio);

    // Only the sampler sees the audio in its carried form.
    const auto gain_at = [this](float sigma) { return audio_gain(sigma, settings_.shift_ratio); };
    scale_by(first[1], gain_at(settings_.schedule.sigmas[0]));
    Hooks own = hooks;
    own.reach = [&](Midway midway) {
      scale_by(midway.sample.audio, 1 / gain_at(midway.sigmas[0]));
      hooks.reach(std::move(midway));
    };
    Latents result = copy_of(latents_of(DenoisingLoop(*this, own).sample(run_on(networks, context), first)));
    scale_by(result.audio, 1 / gain_at(0));
    return result;
  }

 private:
  Shape audio_stream_shape() const { return {2, settings_.audio_length, settings_.transformer.audio_channels}; }

  SamplingRun run_on(Networks& networks, const Context& context) const {
    auto& network = networks.get<Transformer>(networks.transformer());
    return {.scheduler = settings_.scheduler,
            .schedule = settings_.schedule,
            .phases = {{network, steps(), [&, this] { return make_denoiser(network, settings_, context); }}},
            .reuse = settings_.reuse,
            .as_latents = latents_of};
  }

  Settings settings_;
  std::vector<Condition> conditions_;
  Prompt prompt_;
  Latents noise_;
  Tensor text_;
};

}  // namespace

std::unique_ptr<Job> make_job(Settings settings, std::vector<Condition> conditions, Prompt prompt, Latents noise) {
  return std::make_unique<H3Job>(std::move(settings), std::move(conditions), std::move(prompt), std::move(noise));
}

}  // namespace mutoscope::h3
