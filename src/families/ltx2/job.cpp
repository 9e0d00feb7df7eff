#include "families/ltx2/job.h"

#include <algorithm>

#include "core/noise.h"
#include "engine/denoiser.h"
#include "engine/denoising.h"
#include "engine/planner.h"
#include "families/ltx2/encoding.h"
#include "families/ltx2/length.h"
#include "families/ltx2/networks/upsampler.h"
#include "families/ltx2/token_layout.h"
#include "families/ltx2/video_decoder.h"
#include "text/decoder.h"

namespace mutoscope::ltx2 {
namespace {

// Texts holds the prompts as the transformer reads them. Each stream is f32 [tokens, channels].
using Texts = std::vector<Transformer::Streams>;

class LtxDenoiser final : public Denoiser {
 public:
  LtxDenoiser(Network<Transformer>& network, const Settings& settings, const Stage& stage, const TokenLayout& layout,
              const Texts& texts)
      : ops_(network.weights.ops()),
        transformer_(network.model),
        stage_(stage),
        held_(layout.held()),
        positions_(ops_, network.weights.ranks(), settings.transformer, layout.tokens(), layout.audio_shape()[1],
                   *settings.request.fps) {
    for (const auto& [video, audio] : texts)
      texts_.push_back({ops_.upload(video, ops_.type()), ops_.upload(audio, ops_.type())});
  }

  std::vector<Streams> velocities(const Streams& x, float timestep, std::span<const size_t> passes,
                                  const ProgressSink& progress) override {
    std::vector<Pass> own;
    for (const size_t pass : passes) own.push_back(stage_.passes[pass]);
    std::vector<Streams> results;
    for (const auto& [video, audio] : transformer_.forward({ops_.upload(x[kVideo]), ops_.upload(x[kAudio])}, timestep,
                                                           held_, texts_, positions_, own, progress))
      results.push_back({ops_.download(video), ops_.download(audio)});
    return results;
  }

  // Only the video's change decides whether a step is reused, and the audio follows that choice.
  Tensor input_rows(const Streams& x) const override { return ops_.upload(x[kVideo]); }
  Tensor embed(const Tensor& rows) const override { return transformer_.embed_video(rows); }

 private:
  Ops& ops_;
  const Transformer& transformer_;
  const Stage& stage_;
  HeldTokens held_;
  Positions positions_;
  Texts texts_;
};

Texts connect(const std::vector<Prompt>& prompts, Networks& networks, const ProgressSink& progress) {
  std::vector<Connectors::Text> texts;
  texts.reserve(prompts.size());
  for (const Prompt& prompt : prompts) texts.push_back({prompt.embeddings, prompt.embeddings.size(0) + prompt.padding});
  return networks.get<Connectors>("connectors").model.connect(texts, progress);
}

WindowRunner runner_for(const Settings& settings, const ModelFolder& model) {
  std::vector<Shape> stages;
  stages.reserve(settings.stages.size());
  for (const Stage& stage : settings.stages) stages.push_back(settings.video_of(stage));
  return {settings.timeline, stages, settings.audio, codecs_of(model, settings.transformer.strides[1])};
}

class LtxJob final : public Job {
 public:
  LtxJob(Settings settings, std::vector<Prompt> prompts, Latents noise, const ModelFolder& model)
      : settings_(std::move(settings)),
        windows_(runner_for(settings_, model)),
        prompts_(std::move(prompts)),
        noise_(std::move(noise)) {}

  const Request& settings() const override { return settings_.request; }

  int64_t steps() const override {
    int64_t total = 0;
    for (const Stage& stage : settings_.stages) total += stage.schedule.steps();
    return total * settings_.timeline.count();
  }

  int64_t passes() const override { return std::ssize(settings_.stages[0].passes); }
  bool splits_sequence() const override { return true; }
  Latents placeholders() const override { return windows_.placeholders(); }
  const Footage* footage() const override { return settings_.timeline.footage.get(); }
  std::vector<int64_t> chunk_starts() const override { return settings_.timeline.starts(); }
  Message ways_to_shrink() const override { return settings_.timeline.ways_to_shrink(); }

  std::vector<std::string> further_files() const override {
    std::vector<std::string> paths;
    if (!settings_.upsampler) return paths;
    for (const auto& [path, metadata] : settings_.upsampler->files) paths.push_back(path);
    return paths;
  }

  void plan(Planner& planner) const override {
    Networks& networks = planner.networks();
    const std::vector<Prompt> prompts = plan_prompts(gemma_encoder(), prompts_, planner);
    const Texts texts = connect(prompts, networks, Planner::ignore);
    int64_t host_bytes = 0;
    for (const auto& [video, audio] : texts) host_bytes += video.bytes() + audio.bytes();
    planner.record(networks.get<Connectors>("connectors"), planner.take_work(), bytes_of(prompts) + host_bytes);
    if (assumes_length()) plan_duration_head(planner, texts[0], host_bytes);
    const std::vector<GivenLatents> given = windows_.plan(planner, host_bytes);
    host_bytes = plan_sources(settings_, planner, host_bytes);

    std::optional<Planner::Usage> upsampling;
    if (settings_.upsampler) {
      const auto upsampler = open_upsampler(networks);
      upsampled(networks, upsampler->model, Tensor::placeholder(settings_.video_of(settings_.stages[0])));
      upsampling = planner.measure(*upsampler, planner.take_work(), 0);
      planner.add(*upsampling);
    }
    Work work;
    int64_t sampling_bytes = 0;
    for (size_t i = 0; i < given.size(); ++i) {
      const Stage& stage = settings_.stages[i];
      const TokenLayout layout = largest_layout(stage, given[i]);
      const Texts own = prompts_for(settings_.timeline.windows[0], settings(), texts);
      const SamplingRun run = run_on(networks, stage, layout, own, given[i]);
      work +=
          plan_phase(planner, run.phases[0], layout.placeholders()) * static_cast<double>(settings_.timeline.count());
      sampling_bytes = std::max(sampling_bytes, run.host_bytes(layout.placeholders()));
      host_bytes += given[i].bytes();
    }
    planner.add(planner.measure(networks.get<Transformer>("transformer"), work, host_bytes + sampling_bytes,
                                upsampling ? upsampling->network.peak_bytes : 0));
  }

  void encode_prompts(Networks& networks, const ProgressSink& progress) override {
    const double parts = settings_.timeline.has_clip() ? 3 : 2;
    const auto show_part = [&](double part) { return [&, part](double done) { progress((part + done) / parts); }; };
    if (texts_.empty()) {
      progress(0);
      encode_prompts_with(gemma_encoder(), prompts_, networks, show_part(0));
      networks.ops().backend().trim();
      texts_ = connect(std::exchange(prompts_, {}), networks, show_part(1));
    }
    windows_.encode(networks, settings(), show_part(2));
  }

  bool assumes_length() const override { return settings_.assumes_length; }
  int64_t predict_frames(Networks& networks, const NoteSink& note) const override {
    return predicted_frames(networks, texts_[0], settings_, note);
  }
  void take_prompts_from(Job& first) override { texts_ = std::move(dynamic_cast<LtxJob&>(first).texts_); }

  Latents denoise(Networks& networks, const Hooks& hooks) const override {
    const std::vector<std::vector<Condition>> conditions = encode_sources(settings_, networks, hooks);
    DenoisingLoop loop(*this, hooks);
    return windows_.run(loop, hooks, [&](const Window& window, const std::vector<GivenLatents>& given) {
      return sample_stages(networks, loop, window, conditions, given);
    });
  }

 private:
  // `conditions`, `given` and the result have one entry for each stage.
  std::vector<Latents> sample_stages(Networks& networks, DenoisingLoop& loop, const Window& window,
                                     const std::vector<std::vector<Condition>>& conditions,
                                     const std::vector<GivenLatents>& given) const {
    const Texts texts = prompts_for(window, settings(), texts_);
    Noise noise(window.seed);
    const auto sample = [&](size_t stage, const TokenLayout& layout, const Streams& first) {
      const SamplingRun run = run_on(networks, settings_.stages[stage], layout, texts, given[stage]);
      return copy_of(layout.latents_of(loop.sample(run, first)));
    };
    const TokenLayout first = layout_of(settings_.stages[0], window, conditions[0], given[0], {});
    const Latents small = sample(0, first, first_sample(first, given[0].clip, noise));
    if (!settings_.upsampler) return {small};

    networks.ops().backend().trim();
    const Latents large{upsampled(networks, open_upsampler(networks)->model, small.video), small.audio};
    networks.ops().backend().trim();
    const Stage& stage = settings_.stages[1];
    const TokenLayout second = layout_of(stage, window, conditions[1], given[1], large.video);
    const bool by_token = settings_.runs_as_condition_pipeline() || settings().init_image.empty();
    return {small, sample(1, second, noised(large, stage, second, draw(noise, second, {by_token, true})))};
  }

  // The past is a clip at the window's first frame. A second stage starts from the latents in `upsampled`.
  TokenLayout layout_of(const Stage& stage, const Window& window, const std::vector<Condition>& conditions,
                        const GivenLatents& given, const Tensor& upsampled) const {
    Conditions own{conditions_in(window, conditions, settings_.transformer.strides[0]), given.past.audio};
    if (given.past.video) {
      own.video.insert(own.video.begin(), {.latents = given.past.video});
    } else if (stage.keeps_first_frame) {
      own.video.insert(own.video.begin(), {.latents = upsampled.slice(1, 0, 1)});
    }
    return {settings_.video_of(stage), settings_.audio, std::move(own)};
  }

  // Windows differ in how many tokens their keyframes and references add.
  TokenLayout largest_layout(const Stage& stage, const GivenLatents& given) const {
    const std::vector<Condition> conditions = placeholders_for(stage);
    const auto layout_for = [&](const Window& window) {
      return layout_of(stage, window, conditions, given, Tensor::placeholder(settings_.video_of(stage)));
    };
    return layout_for(std::ranges::max(settings_.timeline.windows, {},
                                       [&](const Window& window) { return layout_for(window).tokens().count(); }));
  }

  // The run refers to `layout` and `texts`.
  SamplingRun run_on(Networks& networks, const Stage& stage, const TokenLayout& layout, const Texts& texts,
                     const GivenLatents& given) const {
    auto& network = networks.get<Transformer>("transformer");
    const auto make_denoiser = [&, this] {
      return std::make_unique<LtxDenoiser>(network, settings_, stage, layout, texts);
    };
    SamplingRun run{.scheduler = settings_.scheduler_of(stage),
                    .schedule = stage.schedule,
                    .phases = {{network, stage.schedule.steps(), make_denoiser, stage.guidance}},
                    .known = layout.known(),
                    .reuse = settings_.reuse,
                    .as_latents = [&layout](const Streams& x) { return layout.latents_of(x); },
                    .is_second_stage = &stage != settings_.stages.data()};
    // The layout has the past already, since the transformer must know its tokens.
    GivenLatents{.clip = given.clip, .kept = given.kept}.add_to(run, layout.placeholders(), GivenLatents::Past::clean);
    return run;
  }

  // One generator draws all of the noise, in diffusers' order and shapes. diffusers' pipelines differ in whether they
  // draw token by token or channel by channel, and `by_token` says which. Only the first way covers appended tokens.
  static Streams draw(Noise& noise, const TokenLayout& layout, PerModality<bool> by_token) {
    const Streams shapes = layout.placeholders();
    const Tensor video = noise.normal(by_token[kVideo] ? shapes[kVideo].shape() : layout.video_shape());
    const Tensor audio = noise.normal(by_token[kAudio] ? shapes[kAudio].shape() : layout.audio_shape());
    return {by_token[kVideo] ? video : video_as_tokens(video), by_token[kAudio] ? audio : audio_as_tokens(audio)};
  }

  // `clip` is what --init-video gives, or else absent.
  Streams first_sample(const TokenLayout& layout, const Latents& clip, Noise& noise) const {
    const Stage& stage = settings_.stages[0];
    const bool has_conditions = settings_.runs_as_condition_pipeline();
    Streams x = draw(noise, layout, {has_conditions, has_conditions});
    // Only diffusers' condition pipelines scale the noise by a first level below 1.
    if (!clip.video) x[kVideo] = layout.noised_video(x[kVideo], has_conditions ? stage.schedule.sigmas[0] : 1);
    if (noise_.video) copy_elements(noise_.video, layout.latents_of(x).video);
    if (noise_.audio) x[kAudio] = audio_as_tokens(noise_.audio);
    return clip.video ? noised(clip, stage, layout, x) : x;
  }

  // The result is `clean` at the stage's first noise level, and replaces the noise in `x`.
  static Streams noised(const Latents& clean, const Stage& stage, const TokenLayout& layout, Streams x) {
    const float sigma = stage.schedule.sigmas[0];
    x[kVideo] = layout.noised_video(x[kVideo], sigma, video_as_tokens(clean.video));
    const Tensor audio = audio_as_tokens(clean.audio);
    std::ranges::transform(audio.floats(), x[kAudio].floats(), x[kAudio].floats().begin(),
                           [sigma](float value, float added) { return sigma * added + (1 - sigma) * value; });
    return x;
  }

  std::unique_ptr<Network<Upsampler>> open_upsampler(Networks& networks) const {
    const Checkpoint& checkpoint = *settings_.upsampler;
    return std::make_unique<Network<Upsampler>>("upsampler", networks.ops(), checkpoint,
                                                UpsamplerConfig::of(checkpoint));
  }

  // `latents` and the result are [channels, frames, rows, columns].
  static Tensor upsampled(Networks& networks, const Upsampler& upsampler, const Tensor& latents) {
    const LatentScale& scale = latent_scale(networks);
    return scale.to_sampler(upsampler(scale.to_vae(latents.permute({1, 2, 3, 0})))).permute({3, 0, 1, 2});
  }

  Settings settings_;
  WindowRunner windows_;
  std::vector<Prompt> prompts_;
  Texts texts_;
  Latents noise_;
};

}  // namespace

TextEncoder gemma_encoder() {
  return {[](Networks& networks) -> AnyNetwork& { return networks.get<Decoder>("text_encoder"); },
          [](Networks& networks, const std::vector<TokenIds>& texts, const ProgressSink& progress) {
            return networks.get<Decoder>("text_encoder").model.hidden_states(texts, progress);
          }};
}

std::unique_ptr<Job> make_job(Settings settings, std::vector<Prompt> prompts, Latents noise, const ModelFolder& model) {
  return std::make_unique<LtxJob>(std::move(settings), std::move(prompts), std::move(noise), model);
}

}  // namespace mutoscope::ltx2
