#include "engine/recipe.h"

#include <algorithm>

#include "core/text.h"
#include "engine/inputs.h"
#include "engine/tiled_codec.h"
#include "families/wan/codecs.h"
#include "families/wan/defaults.h"
#include "families/wan/experts.h"
#include "families/wan/identity.h"
#include "families/wan/jobs.h"
#include "families/wan/networks/transformer.h"
#include "families/wan/recipe.h"
#include "text/prompt.h"

namespace mutoscope::wan {
namespace {

// Trailing rows of zeros become padding, which costs nothing.
Prompt given_prompt(const StoredTensor& stored, const std::string& name, int64_t width) {
  const Tensor rows = convert(given_tensor(stored, name, {-1, width}), DType::f32);
  int64_t tokens = rows.size(0);
  while (tokens > 0 && std::ranges::all_of(rows[tokens - 1].floats(), [](float value) { return value == 0; })) --tokens;
  return {.embeddings = rows.slice(0, 0, tokens), .padding = rows.size(0) - tokens};
}

// A causal run's noise has its frames before its channels, as in its reference implementation.
GivenNoise noise_in(const Inputs& inputs, const Settings& settings) {
  Shape first = settings.sample();
  Shape later{settings.schedule.steps() - 1, first[0], settings.latents[1], first[2], first[3]};
  if (settings.window) {
    first[1] -= settings.timeline.footage->past_latents;
    std::swap(first[0], first[1]);
    const int64_t chunk = settings.window->chunk_frames;
    later = {first[0] / chunk * later[0], chunk, first[1], first[2], first[3]};
  }
  return {inputs.contains("noise") ? given_tensor(inputs.at("noise"), "noise", first) : Tensor(),
          inputs.contains("step_noise") ? checked_tensor(inputs.at("step_noise"), "step_noise", later) : Tensor()};
}

class WanRecipe final : public Recipe {
 public:
  explicit WanRecipe(const ModelFolder& model) : model_(model) {}

  std::vector<Expert> experts() const override { return variant_.experts(); }

  AnyNetwork& transformer(Networks& networks, Expert expert) const override {
    return networks.get<Transformer>(variant_.transformer_name(expert));
  }

  AnyNetwork* text_network(Networks& networks, NetworkKind kind) const override {
    return kind == NetworkKind::text_encoder ? &t5_encoder().network(networks) : nullptr;
  }

  Identity identify(std::span<const LabelledLora> loras, Request& request, const NoteSink& note) const override {
    return wan::identify(variant_, loras, request, note);
  }

  std::unique_ptr<Job> read_job(const Request& request, const JobContext& context) const override {
    Settings settings = resolve_settings(request, variant_, context);
    std::vector<std::string> known{"noise", "prompt_embeds", "step_noise"};
    if (!settings.window) known.insert(known.end() - 1, "negative_prompt_embeds");
    const Inputs inputs = read_inputs(request.inputs, known);

    const TransformerConfig config = variant_.transformer(Expert::high_noise);
    const auto read_embeddings = [&](const std::string& name) {
      return given_prompt(inputs.at(name + "_embeds"), name + "_embeds", config.text_width);
    };
    PromptFormat format{clean_prompt, config.text_length, read_embeddings};
    if (settings.is_guided()) format.negative_prompt = negative_prompt_of(variant_);
    std::vector<Prompt> prompts = read_prompts(settings.request, inputs, format, context);
    check_that_parts_fit(request, prompts);

    const GivenNoise noise = noise_in(inputs, settings);
    if (settings.window) return make_causal_job(variant_, std::move(settings), std::move(prompts), noise);
    return make_job(variant_, std::move(settings), std::move(prompts), noise, context.note);
  }

  void check_loras(std::span<const LabelledLora> loras, const Request& /*settings*/, Identity& identity,
                   const NoteSink& note) const override {
    check_expert_loras(variant_, loras, identity, note);
  }

  std::string title_for_decoding() const override {
    return variant_.own_defaults() && !model_.is_replaced("vae") ? "The toy model" : "";
  }
  double default_fps() const override { return variant_.default_fps(); }
  Shape video_shape() const override { return {variant_.vae().channels, -1, -1, -1}; }

  std::unique_ptr<Decoding> decoding_of(const Latents& latents) const override {
    return std::make_unique<TiledDecoding>(make_decoder(variant_.vae(), latents.video.shape()), latents);
  }

 private:
  void check_that_parts_fit(const Request& request, const std::vector<Prompt>& prompts) const {
    const TransformerConfig first = variant_.transformer(Expert::high_noise);
    const TransformerConfig second = variant_.transformer(Expert::low_noise);
    model_.require_fit(first.channels == second.channels && first.patch == second.patch &&
                           first.text_width == second.text_width && first.input_channels == second.input_channels &&
                           first.image_width == second.image_width && first.image_positions == second.image_positions &&
                           first.control_channels == second.control_channels,
                       "transformer and transformer_2", "their inputs differ");
    if (request.decode || !request.init_image.empty() || !request.init_video.empty() || !request.extend.empty() ||
        first.is_vace()) {
      const int64_t channels = variant_.vae().channels;
      model_.require_fit(channels == first.channels, "transformer and vae",
                         concat("they have ", first.channels, " and ", channels, " latent channels"));
    }
    check_t5(prompts, model_, first.text_width);
  }

  const ModelFolder& model_;
  Variant variant_{model_};
};

}  // namespace

std::unique_ptr<Recipe> make_recipe(const ModelFolder& model) { return std::make_unique<WanRecipe>(model); }

}  // namespace mutoscope::wan
