#include <algorithm>
#include <deque>

#include "core/noise.h"
#include "engine/denoiser.h"
#include "engine/denoising.h"
#include "engine/planner.h"
#include "engine/resolving.h"
#include "families/wan/codecs.h"
#include "families/wan/jobs.h"
#include "families/wan/networks/transformer.h"
#include "sampling/chunks.h"

// This job runs Self-Forcing (Huang et al. 2025, arXiv:2506.08009), with LongLive's attention sink and prompt changes
// (Yang et al. 2025, arXiv:2509.22622). Latents are f32 [channels, frames, height, width] on the host.
namespace mutoscope::wan {
namespace {

// A RollingModel is the transformer with its KV cache of the video so far. Counts are in latent frames.
class RollingModel {
 public:
  RollingModel(Network<Transformer>& network, const KvWindow& window, const Shape& latents)
      : transformer_(network.model),
        window_(window),
        frame_tokens_(latents[2] * latents[3] / element_count(transformer_.config().patch)),
        cache_(transformer_.make_cache(std::min(window.frames, latents[1]) * frame_tokens_)) {}

  void read_prompt(const Prompt& prompt) { text_ = transformer_.prepare_text(prompt.embeddings, prompt.padding); }

  // Evicts the oldest frames after the sink, until the next chunk fits.
  void make_room() {
    const int64_t excess = held_ + window_.chunk_frames - window_.frames;
    if (excess <= 0) return;
    cache_.drop(tokens_of(window_.sink, excess), held_ * frame_tokens_);
    held_ -= excess;
    for (int64_t layer = 0; window_.numbers_within && held_ > window_.sink && layer < cache_.layers(); ++layer) {
      transformer_.move_in_time(cache_.at(layer, tokens_of(window_.sink, held_ - window_.sink)).keys, -excess);
    }
  }

  Tensor velocity(const Tensor& chunk, float timestep, const ProgressSink& progress) {
    return transformer_.unpatchify(forward(chunk, timestep, held_, progress), chunk.shape());
  }

  // A forward on the finished chunk leaves its keys and values in the cache.
  void commit(const Tensor& chunk, const ProgressSink& progress) {
    forward(chunk, 0, held_, progress);
    held_ += chunk.size(1);
    finished_ += chunk.size(1);
    for (int64_t frame = 0; frame < chunk.size(1); ++frame) latest_.push_back(chunk.select(1, frame));
    while (std::ssize(latest_) > window_.frames) latest_.pop_front();
  }

  // Recomputes the KV cache after the prompt or the weights change, in one unmasked forward. Once the window has
  // rolled, the sink keeps its old keys and values.
  void recache() {
    if (finished_ == 0) return;
    const int64_t first = finished_ == held_ ? 0 : window_.sink;
    const Tensor& last = latest_.back();
    const Shape shape{last.size(0), held_ - first, last.size(1), last.size(2)};
    const Tensor frames = last.is_placeholder() ? Tensor::placeholder(shape) : Tensor::empty(shape);
    for (int64_t i = 0; !last.is_placeholder() && i < shape[1]; ++i) {
      copy_elements(latest_[latest_.size() - shape[1] + i], frames.select(1, i));
    }
    forward(frames, 0, first, Planner::ignore);
  }

 private:
  Span tokens_of(int64_t first, int64_t frames) const { return {first * frame_tokens_, frames * frame_tokens_}; }

  // The frames enter the cache at frame `place`, and attend to each other and to all earlier cached frames.
  Tensor forward(const Tensor& frames, float timestep, int64_t place, const ProgressSink& progress) {
    const int64_t position = window_.numbers_within ? place : finished_ - held_ + place;
    const Transformer::History history{cache_, {place * frame_tokens_, tokens_of(0, place + frames.size(1))}};
    return transformer_.forward(transformer_.prepare_step(frames, timestep), {&text_, 1},
                                transformer_.prepare_positions(frames.shape(), position), progress, &history)[0];
  }

  const Transformer& transformer_;
  KvWindow window_;
  int64_t frame_tokens_;
  KvCache cache_;
  Transformer::Text text_;
  int64_t held_ = 0;
  int64_t finished_ = 0;
  std::deque<Tensor> latest_;
};

// A ChunkDenoiser denoises one chunk, which follows the chunks in the model's KV cache.
class ChunkDenoiser final : public Denoiser {
 public:
  ChunkDenoiser(const Transformer& transformer, RollingModel& model, const Prompt& prompt)
      : transformer_(transformer), model_(model), prompt_(prompt) {}

  std::vector<Streams> velocities(const Streams& x, float timestep, std::span<const size_t> /*passes*/,
                                  const ProgressSink& progress) override {
    return {{model_.velocity(x[0], timestep, progress)}};
  }

  void on_new_weights() override { model_.read_prompt(prompt_); }

  Tensor input_rows(const Streams& x) const override { return transformer_.patchify(x[0]); }
  Tensor embed(const Tensor& rows) const override { return transformer_.embed(rows); }

 private:
  const Transformer& transformer_;
  RollingModel& model_;
  const Prompt& prompt_;
};

class CausalJob final : public Job {
 public:
  CausalJob(const Variant& variant, Settings settings, std::vector<Prompt> prompts, GivenNoise noise)
      : settings_(std::move(settings)),
        window_(settings_.window.value()),
        footage_(*settings_.timeline.footage),
        past_(EncodedClip::past_of(footage_, codecs_of(variant.model(), settings_.space_stride).encoder,
                                   settings_.latents, settings_.space_stride)),
        schedule_{.chunks = (settings_.latents[1] - footage_.past_latents) / window_.chunk_frames,
                  .steps = settings_.schedule.steps()},
        chunk_shape_{settings_.latents[0], window_.chunk_frames, settings_.latents[2], settings_.latents[3]},
        prompts_(std::move(prompts)),
        noise_(std::move(noise)) {}

  const Request& settings() const override { return settings_.request; }
  int64_t steps() const override { return schedule_.rounds(); }
  bool splits_sequence() const override { return true; }
  Message ways_to_shrink() const override { return message("lower {width}, {height} or {kv_window}"); }
  const Footage* footage() const override { return &footage_; }
  void expect_changing_adapters() override { adapters_change_ = true; }

  std::vector<int64_t> chunk_starts() const override {
    std::vector<int64_t> starts(schedule_.chunks);
    for (int64_t chunk = 0; chunk < schedule_.chunks; ++chunk) starts[chunk] = start_of(chunk);
    return starts;
  }

  Latents placeholders() const override {
    return {.video = Tensor::placeholder(settings_.latents), .chunking = {window_.chunk_frames, window_.chunk_frames}};
  }

  void plan(Planner& planner) const override {
    const std::vector<Prompt> prompts = plan_prompts(t5_encoder(), prompts_, planner);
    past_.plan(planner, bytes_of(prompts));
    auto& network = planner.networks().get<Transformer>("transformer");
    network.weights.load(Planner::ignore);
    Work work;
    {
      RollingModel model(network, window_, settings_.latents);
      model.read_prompt(std::ranges::max(prompts, {}, [](const Prompt& one) { return one.embeddings.size(0); }));
      work = planner.take_work() * static_cast<double>(prompts.size());
      recall_past(model, [this](Span span) {
        return Tensor::placeholder({chunk_shape_[0], span.count, chunk_shape_[2], chunk_shape_[3]});
      });
      work += planner.take_work();
      // Once the window is full, every chunk costs the same. The last chunk is not committed.
      const int64_t traced = std::min(schedule_.chunks, ceil_div(window_.frames, window_.chunk_frames));
      for (int64_t chunk = 1; chunk <= traced; ++chunk) {
        model.make_room();
        model.commit(Tensor::placeholder(chunk_shape_), Planner::ignore);
        const int64_t forwards =
            chunk < traced ? schedule_.steps + 1 : (schedule_.chunks - traced + 1) * (schedule_.steps + 1) - 1;
        work += planner.take_work() * static_cast<double>(forwards);
      }
      if (prompts.size() > 1 || adapters_change_) model.recache();
      work += planner.take_work() * static_cast<double>(prompts.size() - 1);
    }
    const int64_t host_frames = 2 * std::min(window_.frames, settings_.latents[1]) + 6 * window_.chunk_frames;
    planner.record(network, work, bytes_of(prompts) + f32_bytes(chunk_shape_) / window_.chunk_frames * host_frames);
  }

  void encode_prompts(Networks& networks, const ProgressSink& progress) override {
    encode_prompts_with(t5_encoder(), prompts_, networks, progress);
    past_.encode(networks, output_of(settings(), networks), Planner::ignore);
  }

  Latents denoise(Networks& networks, const Hooks& hooks) const override {
    auto& network = networks.get<Transformer>("transformer");
    hooks.bind({Expert::low_noise, 0});
    DenoisingLoop loop(*this, hooks);
    loop.load(network);
    RollingModel model(network, window_, settings_.latents);
    past_.emit(placeholders().chunking, hooks);
    Noise& noise = loop.noise() = Noise(seed_at(start_of(0), settings().seed));
    const Prompt* prompt = nullptr;
    for (int64_t chunk = 0; chunk < schedule_.chunks; ++chunk) {
      // The cache was computed with the last step's LoRA strengths, so a change at that step makes it stale.
      const bool new_weights = hooks.bind(
          {.expert = Expert::low_noise, .step = chunk == 0 ? 0 : schedule_.steps - 1, .frame = start_of(chunk)});
      const Prompt* wanted = &prompts_[prompt_at(settings(), start_of(chunk))];
      if (std::exchange(prompt, wanted) != wanted || new_weights) {
        model.read_prompt(*prompt);
        model.recache();
      }
      if (chunk == 0) recall_past(model, [this](Span span) { return part_of(past_.latents(), span); });
      model.make_room();
      // A resumed run gets its finished chunks back at once, and committing them again rebuilds the KV cache exactly.
      const Tensor clean = loop.sample(run_for(chunk, *prompt, network, model, noise), {noise_for(chunk, 0, noise)})[0];
      hooks.emit(clean);
      if (chunk + 1 < schedule_.chunks) model.commit(clean, Planner::ignore);
    }
    return {};
  }

 private:
  // The result is the output's frame at which `chunk` starts. The first latent frame holds only one frame.
  int64_t start_of(int64_t chunk) const {
    const int64_t before = footage_.past_latents + chunk * window_.chunk_frames;
    return before == 0 ? 0 : footage_.first_frame() + settings_.timeline.time.frames_in(before - 1);
  }

  // The KV cache gets what it would hold of the past: the sink, and the latest frames. `read` gives a span of them.
  void recall_past(RollingModel& model, const std::function<Tensor(Span)>& read) const {
    const int64_t past = footage_.past_latents;
    const int64_t sink = std::min(window_.sink, past);
    const int64_t recent = std::max(sink, past - (window_.frames - window_.sink - window_.chunk_frames));
    for (const auto& [first, stop] : {std::pair<int64_t, int64_t>(0, sink), {recent, past}}) {
      for (int64_t start = first; start < stop;) {
        const int64_t count = (stop - start - 1) % window_.chunk_frames + 1;
        model.commit(read({start, count}), Planner::ignore);
        start += count;
      }
    }
  }

  SamplingRun run_for(int64_t chunk, const Prompt& prompt, Network<Transformer>& network, RollingModel& model,
                      Noise& noise) const {
    const auto make_denoiser = [&] { return std::make_unique<ChunkDenoiser>(network.model, model, prompt); };
    return {.scheduler = settings_.scheduler,
            .schedule = settings_.schedule,
            .phases = {{network, schedule_.steps, make_denoiser}},
            // The first chunk has no past to lean on, and decides the scene for all the others.
            .reuse = chunk == 0 ? ReuseRule() : settings_.reuse,
            .noise_after = [this, chunk, &noise](int64_t step) { return noise_for(chunk, step + 1, noise); },
            .chunk_start = start_of(chunk)};
  }

  // Noise is drawn only when it is needed, so a longer video starts the same as a shorter one.
  Tensor noise_for(int64_t chunk, int64_t step, Noise& noise) const {
    const int64_t frames = window_.chunk_frames;
    Tensor chosen = noise.normal({frames, chunk_shape_[0], chunk_shape_[2], chunk_shape_[3]});
    if (step == 0 && noise_.first) chosen = noise_.first.slice(0, chunk * frames, (chunk + 1) * frames);
    if (step > 0 && noise_.later) chosen = noise_.later[chunk * (schedule_.steps - 1) + step - 1];
    return convert(chosen.permute({1, 0, 2, 3}), DType::f32);
  }

  Settings settings_;
  KvWindow window_;
  const Footage& footage_;
  EncodedClip past_;
  ChunkSchedule schedule_;
  Shape chunk_shape_;
  std::vector<Prompt> prompts_;
  GivenNoise noise_;
  bool adapters_change_ = false;
};

}  // namespace

std::unique_ptr<Job> make_causal_job(const Variant& variant, Settings settings, std::vector<Prompt> prompts,
                                     GivenNoise noise) {
  return std::make_unique<CausalJob>(variant, std::move(settings), std::move(prompts), std::move(noise));
}

}  // namespace mutoscope::wan
