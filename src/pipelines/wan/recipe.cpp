#include "pipelines/recipe.h"

#include <algorithm>

#include "core/noise.h"
#include "models/wan/transformer.h"
#include "models/wan/vae.h"
#include "pipelines/checks.h"
#include "pipelines/inputs.h"
#include "pipelines/planner.h"
#include "pipelines/wan/settings.h"
#include "sampling/guidance.h"
#include "sampling/solver.h"
#include "text/prompt.h"
#include "text/t5.h"

namespace mutoscope::wan {
namespace {

// The sample, the solver's history and the velocities.
constexpr int64_t kHostCopiesOfLatents = 8;

// A prompt as token ids, or as the embeddings that they become.
struct Prompt {
  TokenIds ids;
  Tensor embeddings;    // f32 [tokens, text width] on the host
  int64_t padding = 0;  // rows of zeros that follow the tokens
};

// Trailing rows of zeros become padding, which costs nothing.
Prompt given_prompt(const StoredTensor& stored, const std::string& name, int64_t width) {
  const Tensor rows = convert(given_tensor(stored, name, {-1, width}), DType::f32);
  int64_t tokens = rows.size(0);
  while (tokens > 0 && std::ranges::all_of(rows[tokens - 1].floats(), [](float value) { return value == 0; })) --tokens;
  return {.embeddings = rows.slice(0, 0, tokens), .padding = rows.size(0) - tokens};
}

// One expert's predictions for one job.
class Denoiser {
 public:
  Denoiser(const Transformer& transformer, const Settings& settings, std::span<const Prompt> prompts, Expert expert)
      : transformer_(transformer),
        guidance_(static_cast<float>(settings.guidance_of(expert))),
        positions_(transformer.prepare_positions(settings.latents)) {
    for (const Prompt& prompt : prompts.first(settings.is_guided(expert) ? 2 : 1)) {
      texts_.push_back(transformer.prepare_text(prompt.embeddings, prompt.padding));
    }
  }

  // Progress runs to 1.
  Tensor velocity(const Tensor& latents, float timestep, const ProgressSink& progress) const {
    const Transformer::Step step = transformer_.prepare_step(latents, timestep);
    std::vector<Tensor> passes;
    passes.reserve(texts_.size());
    for (const Transformer::Text& text : texts_) {
      passes.push_back(transformer_.forward(step, text, positions_, [&](double done) {
        progress((static_cast<double>(passes.size()) + done) / static_cast<double>(texts_.size()));
      }));
    }
    Tensor conditional = transformer_.unpatchify(passes[0], latents.shape());
    if (passes.size() == 1) return conditional;
    const Tensor unconditional = transformer_.unpatchify(passes[1], latents.shape());
    if (!conditional.is_placeholder()) guide(conditional.floats(), unconditional.floats(), guidance_);
    return conditional;
  }

 private:
  const Transformer& transformer_;
  float guidance_;
  Tensor positions_;
  std::vector<Transformer::Text> texts_;
};

class WanJob final : public Job {
 public:
  // `prompts` has the negative one too if there is guidance. `noise` is that of --inputs, if any.
  WanJob(const Variant& variant, Settings settings, std::vector<Prompt> prompts, Tensor noise)
      : variant_(variant), settings_(std::move(settings)), prompts_(std::move(prompts)), noise_(std::move(noise)) {}

  const Request& settings() const override { return settings_.request; }
  int64_t steps() const override { return settings_.schedule.steps(); }
  Latents placeholders() const override { return {Tensor::placeholder(settings_.latents)}; }

  void plan(Planner& planner) const override {
    WanJob traced = *this;
    traced.encode_prompts(planner.networks(), Planner::ignore);
    if (const double flops = planner.take_flops(); flops > 0)
      planner.record(planner.networks().get<T5Encoder>("text_encoder"), flops, 0);
    for (const Expert expert : variant_.experts()) {
      auto& network = planner.networks().get<Transformer>(variant_.transformer_name(expert));
      double flops = 0;
      if (settings_.steps_of(expert) > 0) {
        network.weights.load(Planner::ignore);
        const Denoiser denoiser(network.model, settings_, traced.prompts_, expert);
        flops = planner.take_flops();
        denoiser.velocity(placeholders().video, 0, Planner::ignore);
        flops += planner.take_flops() * static_cast<double>(settings_.steps_of(expert));
      }
      planner.record(network, flops, kHostCopiesOfLatents * f32_bytes(settings_.latents));
    }
  }

  void encode_prompts(Networks& networks, const ProgressSink& progress) override {
    std::vector<TokenIds> texts;
    for (const Prompt& prompt : prompts_) {
      if (!prompt.embeddings) texts.push_back(prompt.ids);
    }
    if (texts.empty()) return;
    progress(0);
    const std::vector<Tensor> embeddings = networks.get<T5Encoder>("text_encoder").model.encode(texts, progress);
    for (auto next = embeddings.begin(); Prompt& prompt : prompts_) {
      if (!prompt.embeddings) prompt.embeddings = *next++;
    }
  }

  Latents denoise(Networks& networks, const Hooks& hooks) const override {
    const Tensor latents = noise_ ? convert(noise_, DType::f32) : Noise(settings().seed).normal(settings_.latents);
    Solver solver(settings_.scheduler, settings_.schedule);
    int64_t step = 0;
    for (const Expert expert : variant_.experts()) {
      auto& network = networks.get<Transformer>(variant_.transformer_name(expert));
      std::optional<Denoiser> denoiser;
      for (const int64_t end = step + settings_.steps_of(expert); step < end; ++step) {
        const bool changed = hooks.bind({expert, step});
        if (!denoiser) hooks.load(network);
        const auto progress = [&](double done) { hooks.progress(static_cast<double>(step) + done); };
        progress(0);
        // It caches the text's keys and values, which new weights outdate.
        if (!denoiser || changed) denoiser.emplace(network.model, settings_, prompts_, expert);
        const Tensor velocity = denoiser->velocity(latents, settings_.schedule.timesteps[step], progress);
        solver.step(latents.floats(), velocity.floats());
        check_latents(latents, step, steps());
      }
    }
    return {latents};
  }

 private:
  const Variant& variant_;
  Settings settings_;
  std::vector<Prompt> prompts_;
  Tensor noise_;
};

class WanDecoding final : public Decoding {
 public:
  WanDecoding(VaeConfig config, Shape latents) : config_(std::move(config)), latents_(std::move(latents)) {}

  VideoFormat format(double fps) const override {
    return {.width = latents_[3] * config_.space_stride(),
            .height = latents_[2] * config_.space_stride(),
            .frames = (latents_[1] - 1) * config_.time_stride() + 1,
            .fps = fps};
  }

  void plan(Planner& planner) override {
    auto& network = planner.networks().get<VaeDecoder>("vae");
    network.weights.load(Planner::ignore);
    double flops = 0;
    int64_t frame_bytes = 0;
    {
      // By the fourth latent frame every convolution has its whole history, and the later ones cost the same.
      const int64_t traced = std::min<int64_t>(latents_[1], 4);
      VaeDecoder::Stream stream;
      for (int64_t i = 1; i <= traced; ++i) {
        network.model.decode(Tensor::placeholder(latents_).select(1, 0), stream,
                             [&](const Tensor& frame) { frame_bytes = frame.bytes(); });
        flops += planner.take_flops() * static_cast<double>(i < traced ? 1 : latents_[1] - traced + 1);
      }
    }
    planner.record(network, flops, f32_bytes(latents_) + 2 * frame_bytes);
  }

  void decode_frames(Networks& networks, const Latents& latents, const Hooks& hooks, const std::string& /*output*/,
                     const FrameSink& sink) const override {
    auto& network = networks.get<VaeDecoder>("vae");
    hooks.load(network);
    VaeDecoder::Stream stream;
    for (int64_t i = 0; i < latents_[1]; ++i) network.model.decode(latents.video.select(1, i), stream, sink);
  }

 private:
  VaeConfig config_;
  Shape latents_;
};

class WanRecipe final : public Recipe {
 public:
  explicit WanRecipe(const ModelFolder& model) : model_(model) {}

  std::vector<Expert> experts() const override { return variant_.experts(); }

  AnyNetwork& transformer(Networks& networks, Expert expert) const override {
    return networks.get<Transformer>(variant_.transformer_name(expert));
  }

  std::unique_ptr<Job> read_job(const Request& request, bool only_to_plan, const NoteSink& note) override {
    Settings settings = resolve_settings(request, variant_, note);
    const Inputs inputs = read_inputs(request.inputs, {"noise", "prompt_embeds", "negative_prompt_embeds"});
    const Tensor noise =
        inputs.contains("noise") ? given_tensor(inputs.at("noise"), "noise", settings.latents) : Tensor();
    const auto read_prompt = [&](const std::string& text, const char* what, const std::string& name) -> Prompt {
      if (inputs.contains(name))
        return given_prompt(inputs.at(name), name, variant_.transformer(Expert::high_noise).text_width);
      const TokenIds ids = prompts_.read(text, what, only_to_plan, note);
      return {.ids = ids, .padding = kTextLength - std::ssize(ids)};
    };
    std::vector prompts{read_prompt(request.prompt, "the prompt", "prompt_embeds")};
    if (settings.is_guided())
      prompts.push_back(read_prompt(request.negative_prompt, "the negative prompt", "negative_prompt_embeds"));
    check_that_parts_fit(request, prompts);
    return std::make_unique<WanJob>(variant_, std::move(settings), std::move(prompts), noise);
  }

  int64_t held_bytes() const override { return prompts_.held_bytes(); }
  double default_fps() const override { return variant_.default_fps(); }
  Shape video_shape() const override { return {variant_.vae().channels, -1, -1, -1}; }

  std::unique_ptr<Decoding> decoding_of(const Latents& latents) const override {
    return std::make_unique<WanDecoding>(variant_.vae(), latents.video.shape());
  }

 private:
  void check_that_parts_fit(const Request& request, const std::vector<Prompt>& prompts) const {
    const TransformerConfig first = variant_.transformer(Expert::high_noise);
    const TransformerConfig second = variant_.transformer(Expert::low_noise);
    model_.require_fit(
        first.channels == second.channels && first.patch == second.patch && first.text_width == second.text_width,
        "transformer and transformer_2", "their inputs differ");
    if (request.decode) {
      const int64_t channels = variant_.vae().channels;
      model_.require_fit(channels == first.channels, "transformer and vae",
                         concat("they have ", first.channels, " and ", channels, " latent channels"));
    }
    for (const Prompt& prompt : prompts) {
      if (prompt.embeddings) continue;
      const T5Config text = T5Config::read(model_.config("text_encoder"));
      model_.require_fit(text.width == first.text_width, "text_encoder and transformer",
                         concat("their text widths are ", text.width, " and ", first.text_width));
      prompts_.check_vocabulary(prompt.ids, text.vocabulary);
    }
  }

  const ModelFolder& model_;
  Variant variant_{model_};
  PromptReader prompts_{model_, kTextLength, clean_prompt};
};

}  // namespace
}  // namespace mutoscope::wan

namespace mutoscope {

std::unique_ptr<Recipe> wan_recipe(const ModelFolder& model) { return std::make_unique<wan::WanRecipe>(model); }

}  // namespace mutoscope
