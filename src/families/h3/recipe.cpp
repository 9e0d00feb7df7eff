#include "families/h3/recipe.h"

#include <algorithm>

#include "engine/inputs.h"
#include "families/h3/decoding.h"
#include "families/h3/identity.h"
#include "families/h3/job.h"
#include "families/h3/networks/transformer.h"
#include "families/h3/parts.h"

namespace mutoscope::h3 {
namespace {

// The audio's noise may also have diffusers' shape, [2, channels, length].
Latents given_noise(const Inputs& inputs, const Settings& settings) {
  Latents noise;
  if (inputs.contains("noise")) noise.video = given_tensor(inputs.at("noise"), "noise", settings.video_shape());
  if (!inputs.contains("audio_noise")) return noise;
  const StoredTensor& stored = inputs.at("audio_noise");
  const Shape shape = settings.audio_shape();
  noise.audio = stored.shape.size() == 3
                    ? checked_tensor(stored, "audio_noise", {2, shape[0], shape[1]}).permute({1, 2, 0})
                    : given_tensor(stored, "audio_noise", shape);
  return noise;
}

class H3Recipe final : public Recipe {
 public:
  explicit H3Recipe(const ModelFolder& model) : model_(model) {}

  AnyNetwork& transformer(Networks& networks, Expert /*expert*/) const override {
    return networks.get<Transformer>(networks.transformer());
  }

  AnyNetwork* text_network(Networks& networks, NetworkKind kind) const override {
    return kind == NetworkKind::text_encoder ? &text_encoder_of(networks) : nullptr;
  }

  Identity identify(std::span<const LabelledLora> loras, Request& request, const NoteSink& /*note*/) const override {
    return h3::identify(model_, loras, request);
  }

  std::unique_ptr<Job> read_job(const Request& request, const JobContext& context) const override {
    Settings settings = resolve_settings(request, context);
    const Inputs inputs = read_inputs(request.inputs, {"noise", "audio_noise", "prompt_embeds"});
    // A reference is cut to the length of a window.
    Request of_one_window = settings.request;
    of_one_window.frames = settings.timeline.window_frames();
    std::vector<Condition> conditions = read_conditions(of_one_window, context);
    check_that_parts_fit(settings, conditions);
    const int64_t text_width = settings.transformer.text_width;
    const auto embeddings = inputs.find("prompt_embeds");
    if (embeddings != inputs.end() && !conditions.empty())
      embeddings->second.file.refuse(
          "holds prompt_embeds, but the text encoder must read the prompt together with its images");
    std::vector<Prompt> prompts{
        embeddings == inputs.end()
            ? Prompt(request.prompt, conditions, text_width, context)
            : Prompt(convert(given_tensor(embeddings->second, "prompt_embeds", {-1, text_width}), DType::f32))};
    for (const PromptChange& change : settings.request.prompt_changes)
      prompts.emplace_back(change.prompt, conditions, text_width, context);
    Latents noise = given_noise(inputs, settings);
    return make_job(std::move(settings), std::move(conditions), std::move(prompts), std::move(noise), model_);
  }

  double default_fps() const override { return kFps; }
  Shape video_shape() const override { return {config_of<VaeConfig>(model_, "vae").latents.channels, -1, -1, -1}; }
  Shape audio_shape() const override {
    return {config_of<AudioVaeConfig>(model_, "audio_vae").latents.channels, -1, 2};
  }

  Span preview_frames(int64_t latent_frames) const override {
    return {latent_frames / kChunkLatents / 2 * kChunkLatents, kChunkLatents + kTailLatents};
  }

  std::unique_ptr<Decoding> decoding_of(const Latents& latents) const override {
    return make_decoding(model_, latents);
  }

 private:
  void check_that_parts_fit(const Settings& settings, const std::vector<Condition>& conditions) const {
    const auto check = [this](const char* parts, int64_t own, int64_t vaes) {
      model_.require_fit(own == vaes, parts, concat("they have ", own, " and ", vaes, " latent channels"));
    };
    const bool uses_vaes = settings.request.decode || settings.timeline.has_clip();
    if (uses_vaes || !conditions.empty())
      check("transformer and vae", settings.transformer.video_channels, video_shape()[0]);
    if (uses_vaes ||
        std::ranges::any_of(conditions, [](const Condition& one) { return static_cast<bool>(one.samples); }))
      check("transformer and audio_vae", settings.transformer.audio_channels, audio_shape()[0]);
  }

  const ModelFolder& model_;
};

}  // namespace

std::unique_ptr<Recipe> make_recipe(const ModelFolder& model) { return std::make_unique<H3Recipe>(model); }

}  // namespace mutoscope::h3
