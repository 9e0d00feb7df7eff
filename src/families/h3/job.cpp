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

Tensor scaled_by(const Tensor& values, double factor) {
  if (!values) return {};
  Tensor copy = convert(values, DType::f32);
  if (!copy.is_placeholder()) scale_by(copy, factor);
  return copy;
}

// A start image is for the first window and an end image for the last. The past is a condition too, in its own place in
// time, since that is how the model has learned to take given frames.
std::vector<EncodedCondition> conditions_for(const Window& window, const GivenLatents& given,
                                             std::vector<EncodedCondition> all) {
  using enum Condition::Kind;
  std::erase_if(all, [&](const EncodedCondition& one) {
    return (one.kind == first_frame && window.known > 0) || (one.kind == last_frame && !window.is_last);
  });
  const Latents& past = given.past;
  if (past.video || past.audio)
    all.push_back(
        {first_frame, past.video, past.audio ? convert(past.audio.permute({2, 1, 0}), DType::f32) : Tensor()});
  return all;
}

class H3Job final : public Job {
 public:
  H3Job(Settings settings, std::vector<Condition> conditions, std::vector<Prompt> prompts, Latents noise,
        const ModelFolder& model)
      : settings_(std::move(settings)),
        windows_(settings_.timeline, {settings_.video_shape()}, settings_.audio_shape(), codecs_of(model)),
        conditions_(std::move(conditions)),
        prompts_(std::move(prompts)),
        noise_(std::move(noise)) {}

  const Request& settings() const override { return settings_.request; }
  bool splits_sequence() const override { return true; }
  int64_t steps() const override { return settings_.timeline.count() * settings_.schedule.steps(); }
  Latents placeholders() const override { return windows_.placeholders(); }
  const Footage* footage() const override { return settings_.timeline.footage.get(); }
  std::vector<int64_t> chunk_starts() const override { return settings_.timeline.starts(); }

  Message ways_to_shrink() const override {
    const Message ways = settings_.timeline.ways_to_shrink();
    return settings().ref_images.empty() ? ways : message(ways, ", or {ref_image_size}");
  }

  void plan(Planner& planner) const override {
    int64_t host_bytes = bytes_of(conditions_);
    Context context;
    for (const Prompt& prompt : prompts_) {
      const Tensor text = prompt.plan(planner, host_bytes);
      if (!context.text || text.size(0) > context.text.size(0)) context = {text, prompt.vision_blocks()};
      host_bytes += text.bytes();
    }
    const GivenLatents given = windows_.plan(planner, host_bytes)[0];
    context.conditions = conditions_for({}, given, plan_encoding(conditions_, planner, host_bytes));
    for (const EncodedCondition& condition : context.conditions)
      host_bytes += condition.video ? 2 * condition.video.bytes() : 0;

    SamplingRun run = run_on(planner.networks(), context);
    const Streams sample{Tensor::placeholder(settings_.video_shape()), Tensor::placeholder(audio_stream_shape())};
    given.add_to(run, sample, GivenLatents::Past::noised);
    const Work work = plan_phase(planner, run.phases[0], sample) * static_cast<double>(settings_.timeline.count());
    planner.record(run.phases[0].network, work, host_bytes + given.bytes() + run.host_bytes(sample));
  }

  void encode_prompts(Networks& networks, const ProgressSink& progress) override {
    const auto parts = static_cast<double>(prompts_.size() + (settings_.timeline.has_clip() ? 1 : 0));
    const auto show = [&](double share) { progress((static_cast<double>(texts_.size()) + share) / parts); };
    for (const Prompt& prompt : prompts_) {
      texts_.push_back({prompt.encode(networks, show), prompt.vision_blocks()});
      networks.ops().backend().trim();
    }
    windows_.encode(networks, settings(), show);
  }

  Latents denoise(Networks& networks, const Hooks& hooks) const override {
    const std::vector<EncodedCondition> conditions = encode(conditions_, networks, hooks);
    DenoisingLoop loop(*this, hooks);
    return windows_.run(loop, hooks, [&](const Window& window, const std::vector<GivenLatents>& given) {
      Context context = prompts_for(window, settings(), texts_)[0];
      context.conditions = conditions_for(window, given[0], conditions);
      return std::vector{sample(networks, loop, window, context, given[0])};
    });
  }

 private:
  // Only the sampler sees the audio in its carried form.
  double gain_at(float sigma) const { return audio_gain(sigma, settings_.shift_ratio); }

  // One generator draws all of the noise, in diffusers' order: for each visual condition, the video and the audio.
  Latents sample(Networks& networks, DenoisingLoop& loop, const Window& window, Context context,
                 GivenLatents given) const {
    Noise noise(window.seed);
    for (EncodedCondition& condition : context.conditions) {
      if (!condition.video) continue;
      const Tensor noised = noise.normal(condition.video.shape());
      std::ranges::transform(
          condition.video.floats(), noised.floats(), noised.floats().begin(),
          [](float clean, float fresh) { return kConditionTime * clean + (1 - kConditionTime) * fresh; });
      condition.video = noised;
    }
    const Streams first{noise.normal(settings_.video_shape()), noise.normal(audio_stream_shape())};
    if (noise_.video) copy_elements(noise_.video, latents_of(first).video);
    if (noise_.audio) copy_elements(noise_.audio, latents_of(first).audio);
    if (!given.clip.audio) scale_by(first[1], gain_at(settings_.schedule.sigmas[0]));

    for (Latents* latents : {&given.past, &given.clip}) latents->audio = scaled_by(latents->audio, gain_at(0));
    SamplingRun run = run_on(networks, context);
    given.add_to(run, first, GivenLatents::Past::noised);
    given.start_from_clip(run, first);
    Latents result = copy_of(latents_of(loop.sample(run, first)));
    scale_by(result.audio, 1 / gain_at(0));
    return result;
  }

  Shape audio_stream_shape() const { return {2, settings_.audio_length, settings_.transformer.audio_channels}; }

  SamplingRun run_on(Networks& networks, const Context& context) const {
    auto& network = networks.get<Transformer>(networks.transformer());
    return {.scheduler = settings_.scheduler,
            .schedule = settings_.schedule,
            .phases = {{network, settings_.schedule.steps(),
                        [&, this] { return make_denoiser(network, settings_, context); }}},
            .reuse = settings_.reuse,
            .as_latents = latents_of};
  }

  Settings settings_;
  WindowRunner windows_;
  std::vector<Condition> conditions_;
  std::vector<Prompt> prompts_;  // The request's own prompt comes first, and then its changes.
  Latents noise_;
  std::vector<Context> texts_;  // Each prompt has one, with no conditions.
};

}  // namespace

std::unique_ptr<Job> make_job(Settings settings, std::vector<Condition> conditions, std::vector<Prompt> prompts,
                              Latents noise, const ModelFolder& model) {
  return std::make_unique<H3Job>(std::move(settings), std::move(conditions), std::move(prompts), std::move(noise),
                                 model);
}

}  // namespace mutoscope::h3
