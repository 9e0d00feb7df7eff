#include "pipelines/ltx2/job.h"

#include <algorithm>

#include "core/noise.h"
#include "models/ltx2/upsampler.h"
#include "models/ltx2/vae.h"
#include "pipelines/planner.h"
#include "sampling/guidance.h"
#include "sampling/solver.h"
#include "text/decoder.h"

namespace mutoscope::ltx2 {
namespace {

// f32 [tokens, channels] on the host.
using Streams = Transformer::Streams;

// The sample, each pass's velocity, guidance's sums and the solver's history.
constexpr int64_t kHostCopiesOfLatents = 12;

Streams to_tokens(const Latents& latents) {
  const Tensor video = convert(latents.video.permute({1, 2, 3, 0}), DType::f32);
  const Tensor audio = convert(latents.audio.permute({1, 0, 2}), DType::f32);
  return {video.reshape({video.row_count(), video.size(3)}),
          audio.reshape({audio.size(0), audio.size(1) * audio.size(2)})};
}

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
        positions_(ops_, settings.transformer, stage.grid, settings.audio[1], *settings.request.fps) {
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
      results = transformer_.forward(upload(x, DType::f32), stage_.schedule.timesteps[step], prompts_, positions_, own,
                                     progress);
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
  Latents placeholders() const override { return placeholders_of(settings_.stages.back()); }

  std::vector<std::string> files() const override {
    std::vector<std::string> paths = Job::files();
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

    std::optional<Planner::Usage> upsampling;
    if (settings_.upsampler) {
      const auto upsampler = open_upsampler(networks);
      upsampled(networks, upsampler->model, to_tokens(placeholders_of(settings_.stages[0]))[kVideo]);
      upsampling = planner.measure(*upsampler, planner.take_work(), 0);
      planner.add(*upsampling);
    }
    auto& network = networks.get<Transformer>("transformer");
    network.weights.load(Planner::ignore);
    Work work;
    for (const Stage& stage : settings_.stages) {
      Denoiser(network, settings_, stage, traced.prompts_)
          .velocity(to_tokens(placeholders_of(stage)), 0, Planner::ignore);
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

  // One generator draws all of the noise, in the references' order and shapes.
  Latents denoise(Networks& networks, const Hooks& hooks) const override {
    Noise noise(settings().seed);
    const Latents drawn{noise.normal(settings_.video_of(settings_.stages[0])), noise.normal(settings_.audio)};
    Streams x = to_tokens({noise_.video ? noise_.video : drawn.video, noise_.audio ? noise_.audio : drawn.audio});
    sample(networks, 0, x, hooks);
    if (settings_.upsampler) {
      networks.ops().backend().trim();
      x[kVideo] = upsampled(networks, open_upsampler(networks)->model, x[kVideo]);
      networks.ops().backend().trim();
      const float sigma = settings_.stages[1].schedule.sigmas[0];
      for (const Tensor& tokens : x) {
        const Tensor fresh = noise.normal(tokens.shape());
        std::ranges::transform(tokens.floats(), fresh.floats(), tokens.floats().begin(),
                               [sigma](float clean, float added) { return sigma * added + (1 - sigma) * clean; });
      }
      sample(networks, 1, x, hooks);
    }
    const Shape& audio = settings_.audio;
    return {convert(x[kVideo].unflatten(0, settings_.stages.back().grid).permute({3, 0, 1, 2}), DType::f32),
            convert(x[kAudio].unflatten(1, {audio[0], audio[2]}).permute({1, 0, 2}), DType::f32)};
  }

 private:
  Latents placeholders_of(const Stage& stage) const {
    return {Tensor::placeholder(settings_.video_of(stage)), Tensor::placeholder(settings_.audio)};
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
    }
  }

  std::unique_ptr<Network<Upsampler>> open_upsampler(Networks& networks) const {
    const Checkpoint& checkpoint = *settings_.upsampler;
    return std::make_unique<Network<Upsampler>>("upsampler", networks.ops(), checkpoint,
                                                UpsamplerConfig::of(checkpoint));
  }

  Tensor upsampled(Networks& networks, const Upsampler& upsampler, const Tensor& tokens) const {
    const LatentScale& scale = networks.get<VaeDecoder>("vae").model.scale();
    const Tensor large = scale.to_sampler(upsampler(scale.to_vae(tokens).unflatten(0, settings_.stages[0].grid)));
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
