#include "families/ltx2/job.h"

#include <algorithm>

#include "core/noise.h"
#include "engine/planner.h"
#include "families/ltx2/networks/upsampler.h"
#include "families/ltx2/networks/vae.h"
#include "families/ltx2/networks/vae_encoder.h"
#include "mutoscope/error.h"
#include "sampling/guidance.h"
#include "sampling/solver.h"
#include "text/decoder.h"

namespace mutoscope::ltx2 {
namespace {

// f32 [tokens, channels] on the host.
using Streams = Transformer::Streams;

// The sample, each pass's velocity, guidance's sums and the solver's history.
constexpr int64_t kHostCopiesOfLatents = 12;

Tensor video_as_tokens(const Tensor& latents) {
  const Tensor video = convert(latents.permute({1, 2, 3, 0}), DType::f32);
  return video.reshape({video.row_count(), video.size(3)});
}

// A view, without a keyframe's tokens.
Tensor tokens_as_video(const Tensor& tokens, const Stage& stage) {
  return tokens.slice(0, 0, stage.video_tokens()).unflatten(0, stage.grid).permute({3, 0, 1, 2});
}

Tensor audio_as_tokens(const Tensor& latents) { return convert(latents.permute({1, 0, 2}), DType::f32).flatten(1); }

// A stage's encoded pictures, where it has them: f32 [tokens, channels] on the host.
struct GivenFrames {
  void place_in(const Tensor& tokens) const {
    if (first) copy_elements(first, tokens.slice(0, 0, first.size(0)));
    if (last) copy_elements(last, tokens.slice(0, tokens.size(0) - last.size(0), tokens.size(0)));
  }

  Tensor first;
  Tensor last;
};

Network<VaeEncoder>& encoder_of(Networks& networks) { return networks.get<VaeEncoder>("vae_encoder", "vae"); }

// One stage's guided predictions.
class Denoiser {
 public:
  Denoiser(Network<Transformer>& network, const Settings& settings, const Stage& stage,
           const std::vector<Prompt>& prompts)
      : ops_(network.weights.ops()),
        ranks_(network.weights.ranks()),
        transformer_(network.model),
        stage_(stage),
        rescale_(*settings.request.guidance_rescale),
        positions_(ops_, settings.transformer, stage.grid, stage.has_keyframe, settings.audio[1],
                   *settings.request.fps) {
    for (const Prompt& prompt : prompts) prompts_.push_back(upload(prompt.connected, ops_.type()));
  }

  // Progress runs to 1.
  Streams velocity(const Streams& x, int64_t step, const ProgressSink& progress) const {
    const std::vector<Tensor> all = predict(x, step, progress);
    Streams guided;
    for (const Modality modality : kModalities) {
      const std::span<const Tensor> velocities =
          std::span(all).subspan(modality * stage_.passes.size(), stage_.passes.size());
      guided[modality] = velocities[0];
      if (velocities[0].is_placeholder()) continue;
      std::vector<Contrast> contrasts;
      for (size_t i = 1; i < velocities.size(); ++i)
        contrasts.push_back({velocities[i].floats(), stage_.weights[i - 1][modality]});
      guide_clean_sample(velocities[0].floats(), contrasts, rescale_, x[modality].floats(),
                         stage_.schedule.sigmas[step]);
    }
    if (!guided[kVideo].is_placeholder()) {
      // The given tokens stay as they are.
      std::ranges::fill(guided[kVideo].slice(0, 0, stage_.noisy().start).floats(), 0.0F);
      std::ranges::fill(guided[kVideo].slice(0, stage_.video_tokens(), stage_.tokens()).floats(), 0.0F);
    }
    return guided;
  }

 private:
  // Every pass's velocity of the video, and then of the sound.
  std::vector<Tensor> predict(const Streams& x, int64_t step, const ProgressSink& progress) const {
    std::vector<Pass> own;
    for (size_t pass = 0; pass < stage_.passes.size(); ++pass) {
      if (ranks_.runs_pass(pass)) own.push_back(stage_.passes[pass]);
    }
    std::vector<Streams> results;
    if (!own.empty())
      results = transformer_.forward(upload(x, DType::f32), stage_.schedule.timesteps[step], stage_.noisy(), prompts_,
                                     positions_, own, progress);
    std::vector<Tensor> all;
    for (const Modality modality : kModalities) {
      auto next = results.begin();
      for (size_t pass = 0; pass < stage_.passes.size(); ++pass)
        all.push_back(ranks_.runs_pass(pass) ? ops_.download((*next++)[modality]) : zeros_like(x[modality]));
    }
    ranks_.sum_over_passes(ops_, all);
    return all;
  }

  Streams upload(const Streams& host, DType dtype) const {
    return {ops_.upload(host[kVideo], dtype), ops_.upload(host[kAudio], dtype)};
  }

  Ops& ops_;
  const Ranks& ranks_;
  const Transformer& transformer_;
  const Stage& stage_;
  double rescale_;
  Positions positions_;
  std::vector<Streams> prompts_;
};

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
  Latents placeholders() const override {
    return {Tensor::placeholder(settings_.video_of(settings_.stages.back())), Tensor::placeholder(settings_.audio)};
  }

  std::vector<std::string> files() const override {
    std::vector<std::string> paths{settings().inputs, settings().init_image, settings().end_image};
    if (!settings_.upsampler) return paths;
    for (const auto& [path, metadata] : settings_.upsampler->files) paths.push_back(path);
    return paths;
  }

  void plan(Planner& planner) const override {
    Networks& networks = planner.networks();
    LtxJob traced = *this;
    traced.encode_text(networks, Planner::ignore);
    int64_t text_bytes = 0;
    for (const Prompt& prompt : traced.prompts_) text_bytes += prompt.text.states.bytes();
    if (const Work work = planner.take_work(); work.flops > 0)
      planner.record(networks.get<Decoder>("text_encoder"), work, text_bytes);
    traced.connect(networks, Planner::ignore);
    int64_t host_bytes = 0;
    for (const Prompt& prompt : traced.prompts_)
      host_bytes += prompt.connected[kVideo].bytes() + prompt.connected[kAudio].bytes();
    planner.record(networks.get<Connectors>("connectors"), planner.take_work(), text_bytes + host_bytes);

    if (settings_.has_pictures()) {
      for (const Stage& stage : settings_.stages) {
        for (const Tensor& picture : {stage.first_picture, stage.last_picture}) {
          if (!picture) continue;
          encoder_of(networks).weights.load(Planner::ignore);
          encoder_of(networks).model.encode(Tensor::placeholder(picture.shape()));
          host_bytes += picture.bytes();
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
    auto& network = networks.get<Transformer>("transformer");
    network.weights.load(Planner::ignore);
    Work work;
    for (const Stage& stage : settings_.stages) {
      Denoiser(network, settings_, stage, traced.prompts_).velocity(placeholders_of(stage), 0, Planner::ignore);
      work += planner.take_work() * static_cast<double>(stage.schedule.steps());
    }
    host_bytes += kHostCopiesOfLatents * (placeholders().video.bytes() + placeholders().audio.bytes());
    planner.add(planner.measure(network, work, host_bytes, upsampling ? upsampling->network.peak_bytes : 0));
  }

  void encode_prompts(Networks& networks, const ProgressSink& progress) override {
    progress(0);
    encode_text(networks, [&](double done) { progress(done / 2); });
    networks.ops().backend().trim();
    connect(networks, [&](double done) { progress(0.5 + done / 2); });
  }

  Latents denoise(Networks& networks, const Hooks& hooks) const override {
    const std::vector<GivenFrames> given = encode_pictures(networks, hooks);
    Noise noise(settings().seed);
    Streams x = first_sample(noise);
    given[0].place_in(x[kVideo]);
    sample(networks, 0, x, hooks);
    if (settings_.upsampler) {
      networks.ops().backend().trim();
      x[kVideo] = upsampled(networks, open_upsampler(networks)->model, x[kVideo]);
      networks.ops().backend().trim();
      x = noised_again(x, noise);
      given[1].place_in(x[kVideo]);
      sample(networks, 1, x, hooks);
    }
    return latents_of(x, settings_.stages.back());
  }

 private:
  Latents latents_of(const Streams& x, const Stage& stage) const {
    const Shape& audio = settings_.audio;
    return {convert(tokens_as_video(x[kVideo], stage), DType::f32),
            convert(x[kAudio].unflatten(1, {audio[0], audio[2]}).permute({1, 0, 2}), DType::f32)};
  }

  Streams placeholders_of(const Stage& stage) const {
    return {Tensor::placeholder({stage.tokens(), settings_.channels}), audio_as_tokens(placeholders().audio)};
  }

  // For each stage.
  std::vector<GivenFrames> encode_pictures(Networks& networks, const Hooks& hooks) const {
    if (settings_.has_pictures()) hooks.load(encoder_of(networks));
    const auto encode = [&](const Tensor& picture) {
      if (!picture) return Tensor();
      Tensor latents = encoder_of(networks).model.encode(picture);
      if (!all_finite(latents)) throw RunError("the VAE's encoder gave NaN or infinity. Its weights may be damaged");
      return latents;
    };
    std::vector<GivenFrames> given(settings_.stages.size());
    for (size_t i = 0; i < given.size(); ++i)
      given[i] = {encode(settings_.stages[i].first_picture), encode(settings_.stages[i].last_picture)};
    networks.ops().backend().trim();
    return given;
  }

  // One generator draws all of the noise, in diffusers' order and shapes. Its pipelines differ in when they draw token
  // by token and when channel by channel.
  Streams draw(Noise& noise, const Stage& stage, PerModality<bool> by_token) const {
    const Streams shapes = placeholders_of(stage);
    const Tensor video = noise.normal(by_token[kVideo] ? shapes[kVideo].shape() : settings_.video_of(stage));
    const Tensor audio = noise.normal(by_token[kAudio] ? shapes[kAudio].shape() : settings_.audio);
    return {by_token[kVideo] ? video : video_as_tokens(video), by_token[kAudio] ? audio : audio_as_tokens(audio)};
  }

  Streams first_sample(Noise& noise) const {
    const Stage& stage = settings_.stages[0];
    Streams x = draw(noise, stage, {stage.has_keyframe, stage.has_keyframe});
    // Only the condition pipeline heeds a first level below 1.
    if (stage.has_keyframe) {
      for (float& value : x[kVideo].floats()) value *= stage.schedule.sigmas[0];
    }
    if (noise_.video) copy_elements(video_as_tokens(noise_.video), x[kVideo].slice(0, 0, stage.video_tokens()));
    if (noise_.audio) x[kAudio] = audio_as_tokens(noise_.audio);
    return x;
  }

  // The second stage's first sample. A first frame that is held gets no noise.
  Streams noised_again(const Streams& clean, Noise& noise) const {
    const Stage& stage = settings_.stages[1];
    Streams x = draw(noise, stage, {stage.has_keyframe || !stage.holds_first_frame, true});
    const float sigma = stage.schedule.sigmas[0];
    for (const Modality i : kModalities) {
      std::ranges::transform(clean[i].floats(), x[i].floats(), x[i].floats().begin(),
                             [sigma](float value, float added) { return sigma * added + (1 - sigma) * value; });
    }
    if (stage.holds_first_frame)
      GivenFrames{.first = clean[kVideo].slice(0, 0, stage.frame_tokens())}.place_in(x[kVideo]);
    return x;
  }

  void encode_text(Networks& networks, const ProgressSink& progress) {
    std::vector<TokenIds> texts;
    for (const Prompt& prompt : prompts_) {
      if (!prompt.text.states) texts.push_back(prompt.ids);
    }
    if (texts.empty()) return;
    const std::vector<Tensor> states = networks.get<Decoder>("text_encoder").model.hidden_states(texts, progress);
    for (auto next = states.begin(); Prompt& prompt : prompts_) {
      if (!prompt.text.states) prompt.text.states = *next++;
    }
  }

  void connect(Networks& networks, const ProgressSink& progress) {
    std::vector<Connectors::Text> texts(prompts_.size());
    for (size_t i = 0; i < texts.size(); ++i) texts[i] = std::move(prompts_[i].text);
    const std::vector<Streams> connected = networks.get<Connectors>("connectors").model.connect(texts, progress);
    for (size_t i = 0; i < texts.size(); ++i) prompts_[i] = {.connected = connected[i]};
  }

  void sample(Networks& networks, size_t number, const Streams& x, const Hooks& hooks) const {
    const Stage& stage = settings_.stages[number];
    const int64_t earlier = number == 0 ? 0 : settings_.stages[0].schedule.steps();
    auto& network = networks.get<Transformer>("transformer");
    const Denoiser denoiser(network, settings_, stage, prompts_);
    PerModality<Solver> solvers{{{settings_.scheduler, stage.schedule}, {settings_.scheduler, stage.schedule}}};
    // The sound goes with the picture, whose change decides.
    Reuse reuse(network.weights, settings_.reuse,
                [&network](const Tensor& rows) { return network.model.embed_video(rows); });
    Streams velocity;
    for (int64_t step = 0; step < stage.schedule.steps(); ++step) {
      const bool changed =
          hooks.bind({Expert::low_noise, earlier + step, number == 0 ? std::nullopt : std::optional(step)});
      if (earlier + step == 0) hooks.load(network);
      const auto progress = [&](double done) { hooks.progress(static_cast<double>(earlier + step) + done); };
      progress(0);
      const bool skips = reuse.skips([&] { return networks.ops().upload(x[kVideo]); }, step,
                                     changed || step + 1 == stage.schedule.steps());
      if (!skips) velocity = denoiser.velocity(x, step, progress);
      count_step(hooks.cache, skips);
      for (const Modality modality : kModalities) {
        solvers[modality].step(x[modality].floats(), velocity[modality].floats());
        check_latents(x[modality], earlier + step, steps());
      }
      hooks.preview({earlier + step, tokens_as_video(x[kVideo], stage), tokens_as_video(velocity[kVideo], stage),
                     stage.schedule.sigmas[step + 1]});
      // Only a first stage can start from a given sample.
      if (const std::vector<float>& sigmas = stage.schedule.sigmas; number == 0 && step + 1 < stage.schedule.steps())
        hooks.reach({step + 1, latents_of(x, stage), {sigmas.begin() + step + 1, sigmas.end()}});
    }
  }

  std::unique_ptr<Network<Upsampler>> open_upsampler(Networks& networks) const {
    const Checkpoint& checkpoint = *settings_.upsampler;
    return std::make_unique<Network<Upsampler>>("upsampler", networks.ops(), checkpoint,
                                                UpsamplerConfig::of(checkpoint));
  }

  Tensor upsampled(Networks& networks, const Upsampler& upsampler, const Tensor& tokens) const {
    const LatentScale& scale = networks.get<VaeDecoder>("vae").model.scale();
    const Stage& stage = settings_.stages[0];
    const Tensor small = scale.to_vae(tokens.slice(0, 0, stage.video_tokens())).unflatten(0, stage.grid);
    const Tensor large = scale.to_sampler(upsampler(small));
    return large.reshape({large.row_count(), settings_.channels});
  }

  Settings settings_;
  std::vector<Prompt> prompts_;
  Latents noise_;
};

}  // namespace

std::unique_ptr<Job> make_job(Settings settings, std::vector<Prompt> prompts, Latents noise) {
  return std::make_unique<LtxJob>(std::move(settings), std::move(prompts), std::move(noise));
}

}  // namespace mutoscope::ltx2
