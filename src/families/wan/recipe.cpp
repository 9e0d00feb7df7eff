#include "engine/recipe.h"

#include <algorithm>

#include "core/text.h"
#include "engine/inputs.h"
#include "families/wan/decoding.h"
#include "families/wan/defaults.h"
#include "families/wan/jobs.h"
#include "families/wan/networks/transformer.h"
#include "text/prompt.h"

namespace mutoscope::wan {
namespace {

// Trailing rows of zeros become padding, which costs nothing.
T5Prompt given_prompt(const StoredTensor& stored, const std::string& name, int64_t width) {
  const Tensor rows = convert(given_tensor(stored, name, {-1, width}), DType::f32);
  int64_t tokens = rows.size(0);
  while (tokens > 0 && std::ranges::all_of(rows[tokens - 1].floats(), [](float value) { return value == 0; })) --tokens;
  return {.embeddings = rows.slice(0, 0, tokens), .padding = rows.size(0) - tokens};
}

class WanRecipe final : public Recipe {
 public:
  explicit WanRecipe(const ModelFolder& model) : model_(model) {}

  std::vector<Expert> experts() const override { return variant_.experts(); }

  AnyNetwork& transformer(Networks& networks, Expert expert) const override {
    return networks.get<Transformer>(variant_.transformer_name(expert));
  }

  std::unique_ptr<Job> read_job(const Request& request, bool only_to_plan, MediaReader& media,
                                const NoteSink& note) override {
    Settings settings = resolve_settings(request, variant_, media, note);
    const bool causal = settings.window.has_value();
    const Inputs inputs =
        read_inputs(request.inputs, {"noise", "prompt_embeds", causal ? "step_noise" : "negative_prompt_embeds"});
    const auto given = [&inputs](const std::string& name, const Shape& shape) {
      return inputs.contains(name) ? given_tensor(inputs.at(name), name, shape) : Tensor();
    };
    const TransformerConfig config = variant_.transformer(Expert::high_noise);
    const auto read_prompt = [&](const std::string& text, const std::string& what,
                                 const std::string& name) -> T5Prompt {
      if (inputs.contains(name)) return given_prompt(inputs.at(name), name, config.text_width);
      const TokenIds ids = prompts_.read(text, what, config.text_length, only_to_plan, note);
      return {.ids = ids, .padding = config.text_length - std::ssize(ids)};
    };
    std::vector prompts{read_prompt(request.prompt, "the prompt", "prompt_embeds")};
    if (settings.is_guided()) {
      std::optional<std::string>& negative = settings.request.negative_prompt;
      if (!negative && !inputs.contains("negative_prompt_embeds")) negative = negative_prompt_of(variant_);
      prompts.push_back(read_prompt(negative.value_or(""), "the negative prompt", "negative_prompt_embeds"));
    }
    for (const auto& [frame, text] : settings.request.prompt_changes)
      prompts.push_back(read_prompt(text, concat("the prompt at frame ", frame), ""));
    check_that_parts_fit(request, prompts);

    const Shape size = settings.latents;
    if (!causal) return make_job(variant_, std::move(settings), std::move(prompts), given("noise", size), note);
    const int64_t chunk = settings.window->chunk_frames;
    CausalNoise noise{given("noise", {size[1], size[0], size[2], size[3]})};
    if (inputs.contains("step_noise")) {
      noise.fresh =
          checked_tensor(inputs.at("step_noise"), "step_noise",
                         {size[1] / chunk * (settings.schedule.steps() - 1), chunk, size[0], size[2], size[3]});
    }
    return make_causal_job(std::move(settings), std::move(prompts), noise);
  }

  int64_t held_bytes() const override { return prompts_.held_bytes(); }
  double default_fps() const override { return variant_.default_fps(); }
  Shape video_shape() const override { return {variant_.vae().channels, -1, -1, -1}; }

  std::unique_ptr<Decoding> decoding_of(const Latents& latents) const override {
    return make_decoding(variant_.vae(), latents);
  }

 private:
  void check_that_parts_fit(const Request& request, const std::vector<T5Prompt>& prompts) const {
    const TransformerConfig first = variant_.transformer(Expert::high_noise);
    const TransformerConfig second = variant_.transformer(Expert::low_noise);
    model_.require_fit(first.channels == second.channels && first.patch == second.patch &&
                           first.text_width == second.text_width && first.input_channels == second.input_channels &&
                           first.image_width == second.image_width && first.image_positions == second.image_positions,
                       "transformer and transformer_2", "their inputs differ");
    if (request.decode || !request.init_image.empty()) {
      const int64_t channels = variant_.vae().channels;
      model_.require_fit(channels == first.channels, "transformer and vae",
                         concat("they have ", first.channels, " and ", channels, " latent channels"));
    }
    check_t5(prompts, model_, first.text_width);
  }

  const ModelFolder& model_;
  Variant variant_{model_};
  PromptReader prompts_{model_, clean_prompt};
};

}  // namespace
}  // namespace mutoscope::wan

namespace mutoscope {

std::unique_ptr<Recipe> wan_recipe(const ModelFolder& model) { return std::make_unique<wan::WanRecipe>(model); }

}  // namespace mutoscope
