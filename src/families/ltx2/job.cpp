#include "families/ltx2/job.h"

#include <algorithm>

#include "core/noise.h"
#include "engine/denoiser.h"
#include "engine/denoising.h"
#include "engine/known_latents.h"
#include "engine/planner.h"
#include "families/ltx2/length.h"
#include "families/ltx2/networks/upsampler.h"
#include "families/ltx2/networks/vae_encoder.h"
#include "families/ltx2/video_decoder.h"
#include "mutoscope/error.h"
#include "text/decoder.h"

namespace mutoscope::ltx2 {
namespace {

// Texts holds the prompts as the transformer reads them. Each stream is f32 [tokens, channels].
using Texts = std::vector<Transformer::Streams>;

Tensor video_as_tokens(const Tensor& latents) {
  const Tensor video = convert(latents.permute({1, 2, 3, 0}), DType::f32);
  return video.reshape({video.row_count(), video.size(3)});
}

// The result is a view that leaves out the keyframe's tokens.
Tensor tokens_as_video(const Tensor& tokens, const Stage& stage) {
  return tokens.slice(0, 0, stage.video_tokens()).unflatten(0, stage.grid).permute({3, 0, 1, 2});
}

Tensor audio_as_tokens(const Tensor& latents) { return convert(latents.permute({1, 0, 2}), DType::f32).flatten(1); }

// GivenFrames holds a stage's encoded images, if it has any, as f32 [tokens, channels] on the host.
struct GivenFrames {
  Tensor first;
  Tensor last;
};

Network<VaeEncoder>& encoder_of(Networks& networks) { return networks.get<VaeEncoder>("vae_encoder", "vae"); }

class LtxDenoiser final : public Denoiser {
 public:
  LtxDenoiser(Network<Transformer>& network, const Settings& settings, const Stage& stage, const Texts& texts)
      : ops_(network.weights.ops()),
        transformer_(network.model),
        stage_(stage),
        positions_(ops_, network.weights.ranks(), settings.transformer, stage.grid, stage.has_keyframe,
                   settings.audio[1], *settings.request.fps) {
    for (const auto& [video, audio] : texts)
      texts_.push_back({ops_.upload(video, ops_.type()), ops_.upload(audio, ops_.type())});
  }

  std::vector<Streams> velocities(const Streams& x, float timestep, std::span<const size_t> passes,
                                  const ProgressSink& progress) override {
    std::vector<Pass> own;
    for (const size_t pass : passes) own.push_back(stage_.passes[pass]);
    std::vector<Streams> results;
    for (const auto& [video, audio] : transformer_.forward({ops_.upload(x[kVideo]), ops_.upload(x[kAudio])}, timestep,
                                                           stage_.noisy(), texts_, positions_, own, progress))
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

    GivenFrames given;
    if (settings_.has_images()) {
      for (const Stage& stage : settings_.stages) {
        for (const Tensor& image : {stage.first_image, stage.last_image}) {
          if (!image) continue;
          encoder_of(networks).weights.load(Planner::ignore);
          given.first = encoder_of(networks).model.encode(Tensor::placeholder(image.shape()));
          host_bytes += image.bytes();
        }
      }
      planner.record(encoder_of(networks), planner.take_work(), host_bytes);
    }

    std::optional<Planner::Usage> upsampling;
    if (settings_.upsampler) {
      const auto upsampler = open_upsampler(networks);
      upsampled(networks, upsampler->model, placeholders_of(settings_.stages[0])[kVideo]);
      upsampling = planner.measure(*upsampler, planner.take_work(), 0);
      planner.add(*upsampling);
    }
    Work work;
    int64_t sampling_bytes = 0;
    for (const Stage& stage : settings_.stages) {
      const SamplingRun run = run_on(networks, stage, texts, given);
      work += plan_phase(planner, run.phases[0], placeholders_of(stage));
      sampling_bytes = run.host_bytes(placeholders_of(stage));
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
    std::vector<GivenFrames> given = encode_images(networks, hooks);
    Noise noise(settings().seed);
    DenoisingLoop loop(*this, hooks);
    Streams x = loop.sample(run_on(networks, settings_.stages[0], texts_, given[0]), first_sample(noise));
    if (settings_.upsampler) {
      const Stage& stage = settings_.stages[1];
      networks.ops().backend().trim();
      x[kVideo] = upsampled(networks, open_upsampler(networks)->model, x[kVideo]);
      networks.ops().backend().trim();
      // Without an image of its own, this stage keeps the first frame as the upsampler leaves it.
      if (stage.holds_first_frame && !given[1].first) given[1].first = x[kVideo].slice(0, 0, stage.frame_tokens());
      x = loop.sample(run_on(networks, stage, texts_, given[1]), noised_again(x, noise));
    }
    return copy_of(latents_of(x, settings_.stages.back()));
  }

 private:
  SamplingRun run_on(Networks& networks, const Stage& stage, const Texts& texts, const GivenFrames& given) const {
    auto& network = networks.get<Transformer>("transformer");
    const auto make_denoiser = [&, this] { return std::make_unique<LtxDenoiser>(network, settings_, stage, texts); };
    KnownLatents known({stage.tokens(), settings_.channels});
    if (given.first) known.set(0, 0, given.first);
    if (given.last) known.set(0, stage.video_tokens(), given.last);
    return {.scheduler = settings_.scheduler_of(stage),
            .schedule = stage.schedule,
            .phases = {{network, stage.schedule.steps(), make_denoiser, stage.guidance}},
            .known = {known},
            .reuse = settings_.reuse,
            .as_latents = [this, &stage](const Streams& x) { return latents_of(x, stage); },
            .is_second_stage = &stage != settings_.stages.data()};
  }

  // The results are views of `x`.
  Latents latents_of(const Streams& x, const Stage& stage) const {
    const Shape& audio = settings_.audio;
    return {tokens_as_video(x[kVideo], stage), x[kAudio].unflatten(1, {audio[0], audio[2]}).permute({1, 0, 2})};
  }

  Streams placeholders_of(const Stage& stage) const {
    return {Tensor::placeholder({stage.tokens(), settings_.channels}), audio_as_tokens(placeholders().audio)};
  }

  // The result has one entry for each stage.
  std::vector<GivenFrames> encode_images(Networks& networks, const Hooks& hooks) const {
    if (settings_.has_images()) hooks.load(encoder_of(networks));
    const auto encode = [&](const Tensor& image) {
      if (!image) return Tensor();
      Tensor latents = encoder_of(networks).model.encode(image);
      if (!all_finite(latents)) throw RunError("the VAE's encoder gave NaN or infinity. Its weights may be damaged");
      return latents;
    };
    std::vector<GivenFrames> given(settings_.stages.size());
    for (size_t i = 0; i < given.size(); ++i)
      given[i] = {encode(settings_.stages[i].first_image), encode(settings_.stages[i].last_image)};
    networks.ops().backend().trim();
    return given;
  }

  // One generator draws all of the noise, in diffusers' order and shapes. diffusers' pipelines differ in whether they
  // draw token by token or channel by channel, and `by_token` says which.
  Streams draw(Noise& noise, const Stage& stage, PerModality<bool> by_token) const {
    const Streams shapes = placeholders_of(stage);
    const Tensor video = noise.normal(by_token[kVideo] ? shapes[kVideo].shape() : settings_.video_of(stage));
    const Tensor audio = noise.normal(by_token[kAudio] ? shapes[kAudio].shape() : settings_.audio);
    return {by_token[kVideo] ? video : video_as_tokens(video), by_token[kAudio] ? audio : audio_as_tokens(audio)};
  }

  Streams first_sample(Noise& noise) const {
    const Stage& stage = settings_.stages[0];
    Streams x = draw(noise, stage, {stage.has_keyframe, stage.has_keyframe});
    // Only diffusers' condition pipeline scales the noise by a first level below 1.
    if (stage.has_keyframe) {
      for (float& value : x[kVideo].floats()) value *= stage.schedule.sigmas[0];
    }
    if (noise_.video) copy_elements(video_as_tokens(noise_.video), x[kVideo].slice(0, 0, stage.video_tokens()));
    if (noise_.audio) x[kAudio] = audio_as_tokens(noise_.audio);
    return x;
  }

  // The result is the second stage's first sample.
  Streams noised_again(const Streams& clean, Noise& noise) const {
    const Stage& stage = settings_.stages[1];
    Streams x = draw(noise, stage, {stage.has_keyframe || !stage.holds_first_frame, true});
    const float sigma = stage.schedule.sigmas[0];
    for (const Modality i : kModalities) {
      std::ranges::transform(clean[i].floats(), x[i].floats(), x[i].floats().begin(),
                             [sigma](float value, float added) { return sigma * added + (1 - sigma) * value; });
    }
    return x;
  }

  std::unique_ptr<Network<Upsampler>> open_upsampler(Networks& networks) const {
    const Checkpoint& checkpoint = *settings_.upsampler;
    return std::make_unique<Network<Upsampler>>("upsampler", networks.ops(), checkpoint,
                                                UpsamplerConfig::of(checkpoint));
  }

  Tensor upsampled(Networks& networks, const Upsampler& upsampler, const Tensor& tokens) const {
    const LatentScale& scale = latent_scale(networks);
    const Stage& stage = settings_.stages[0];
    const Tensor small = scale.to_vae(tokens.slice(0, 0, stage.video_tokens())).unflatten(0, stage.grid);
    const Tensor large = scale.to_sampler(upsampler(small));
    return large.reshape({large.row_count(), settings_.channels});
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
