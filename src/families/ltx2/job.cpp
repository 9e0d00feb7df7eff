#include "families/ltx2/job.h"

#include <algorithm>

#include "core/noise.h"
#include "engine/denoiser.h"
#include "engine/denoising.h"
#include "engine/planner.h"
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

class LtxJob final : public Job {
 public:
  LtxJob(Settings settings, std::vector<Prompt> prompts, Latents noise)
      : settings_(std::move(settings)), prompts_(std::move(prompts)), noise_(std::move(noise)) {}

  const Request& settings() const override { return settings_.request; }

  int64_t steps() const override {
    int64_t total = 0;
    for (const Stage& stage : settings_.stages) total += stage.schedule.steps();
    return total;
  }

  int64_t passes() const override { return std::ssize(settings_.stages[0].passes); }
  bool splits_sequence() const override { return true; }
  Latents placeholders() const override {
    return {Tensor::placeholder(settings_.video_of(settings_.stages.back())), Tensor::placeholder(settings_.audio)};
  }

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
    for (size_t i = 0; const Stage& stage : settings_.stages) {
      const TokenLayout layout = layout_of(stage, placeholders_for(settings_, i++), placeholders().video);
      const SamplingRun run = run_on(networks, stage, layout, texts);
      work += plan_phase(planner, run.phases[0], layout.placeholders());
      sampling_bytes = std::max(sampling_bytes, run.host_bytes(layout.placeholders()));
    }
    planner.add(planner.measure(networks.get<Transformer>("transformer"), work, host_bytes + sampling_bytes,
                                upsampling ? upsampling->network.peak_bytes : 0));
  }

  void encode_prompts(Networks& networks, const ProgressSink& progress) override {
    if (!texts_.empty()) return;
    progress(0);
    encode_prompts_with(gemma_encoder(), prompts_, networks, [&](double done) { progress(done / 2); });
    networks.ops().backend().trim();
    texts_ = connect(std::exchange(prompts_, {}), networks, [&](double done) { progress(0.5 + done / 2); });
  }

  bool assumes_length() const override { return settings_.assumes_length; }
  int64_t predict_frames(Networks& networks, const NoteSink& note) const override {
    return predicted_frames(networks, texts_[0], settings_, note);
  }
  void take_prompts_from(Job& first) override { texts_ = std::move(dynamic_cast<LtxJob&>(first).texts_); }

  Latents denoise(Networks& networks, const Hooks& hooks) const override {
    const std::vector<Conditions> given = encode_sources(settings_, networks, hooks);
    Noise noise(settings().seed);
    DenoisingLoop loop(*this, hooks);
    return sample_stages(networks, given, loop, noise);
  }

 private:
  // `given` has one entry for each stage.
  Latents sample_stages(Networks& networks, const std::vector<Conditions>& given, DenoisingLoop& loop,
                        Noise& noise) const {
    const auto sample = [&](const Stage& stage, const TokenLayout& layout, const Streams& first) {
      return copy_of(layout.latents_of(loop.sample(run_on(networks, stage, layout, texts_), first)));
    };
    const TokenLayout first = layout_of(settings_.stages[0], given[0], {});
    Latents latents = sample(settings_.stages[0], first, first_sample(first, noise));
    if (!settings_.upsampler) return latents;

    networks.ops().backend().trim();
    latents.video = upsampled(networks, open_upsampler(networks)->model, latents.video);
    networks.ops().backend().trim();
    const TokenLayout second = layout_of(settings_.stages[1], given[1], latents.video);
    return sample(settings_.stages[1], second, noised_again(latents, second, noise));
  }

  // A second stage starts from the latents in `upsampled`.
  TokenLayout layout_of(const Stage& stage, Conditions conditions, const Tensor& upsampled) const {
    if (stage.keeps_first_frame)
      conditions.video.insert(conditions.video.begin(), {.latents = upsampled.slice(1, 0, 1)});
    return {settings_.video_of(stage), settings_.audio, std::move(conditions)};
  }

  // The run refers to `layout` and `texts`.
  SamplingRun run_on(Networks& networks, const Stage& stage, const TokenLayout& layout, const Texts& texts) const {
    auto& network = networks.get<Transformer>("transformer");
    const auto make_denoiser = [&, this] {
      return std::make_unique<LtxDenoiser>(network, settings_, stage, layout, texts);
    };
    return {.scheduler = settings_.scheduler_of(stage),
            .schedule = stage.schedule,
            .phases = {{network, stage.schedule.steps(), make_denoiser, stage.guidance}},
            .known = layout.known(),
            .reuse = settings_.reuse,
            .as_latents = [&layout](const Streams& x) { return layout.latents_of(x); },
            .is_second_stage = &stage != settings_.stages.data()};
  }

  // One generator draws all of the noise, in diffusers' order and shapes. diffusers' pipelines differ in whether they
  // draw token by token or channel by channel, and `by_token` says which. Only the first way covers appended tokens.
  static Streams draw(Noise& noise, const TokenLayout& layout, PerModality<bool> by_token) {
    const Streams shapes = layout.placeholders();
    const Tensor video = noise.normal(by_token[kVideo] ? shapes[kVideo].shape() : layout.video_shape());
    const Tensor audio = noise.normal(by_token[kAudio] ? shapes[kAudio].shape() : layout.audio_shape());
    return {by_token[kVideo] ? video : video_as_tokens(video), by_token[kAudio] ? audio : audio_as_tokens(audio)};
  }

  Streams first_sample(const TokenLayout& layout, Noise& noise) const {
    const bool has_conditions = settings_.runs_as_condition_pipeline();
    Streams x = draw(noise, layout, {has_conditions, has_conditions});
    // Only diffusers' condition pipelines scale the noise by a first level below 1.
    x[kVideo] = layout.noised_video(x[kVideo], has_conditions ? settings_.stages[0].schedule.sigmas[0] : 1);
    if (noise_.video) copy_elements(noise_.video, layout.latents_of(x).video);
    if (noise_.audio) x[kAudio] = audio_as_tokens(noise_.audio);
    return x;
  }

  // The result is the second stage's first sample.
  Streams noised_again(const Latents& clean, const TokenLayout& layout, Noise& noise) const {
    Streams x = draw(noise, layout, {settings_.runs_as_condition_pipeline() || settings().init_image.empty(), true});
    const float sigma = settings_.stages[1].schedule.sigmas[0];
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

std::unique_ptr<Job> make_job(Settings settings, std::vector<Prompt> prompts, Latents noise) {
  return std::make_unique<LtxJob>(std::move(settings), std::move(prompts), std::move(noise));
}

}  // namespace mutoscope::ltx2
