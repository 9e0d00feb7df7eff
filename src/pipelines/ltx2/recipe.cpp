#include "pipelines/recipe.h"

#include <algorithm>

#include "core/text.h"
#include "models/ltx2/upsampler.h"
#include "mutoscope/error.h"
#include "pipelines/inputs.h"
#include "pipelines/ltx2/decoding.h"
#include "pipelines/ltx2/job.h"
#include "text/decoder.h"
#include "text/unicode.h"

namespace mutoscope::ltx2 {
namespace {

std::string stripped(std::string_view prompt) { return std::string(unicode::strip(prompt, true, true)); }

// The reference's embeddings are [1, length, (channel, state)]. Without a mask, every token is a real one.
Connectors::Text given_text(const Inputs& inputs, const std::string& prompt, const ConnectorsConfig& config) {
  const std::string name = prompt + "_embeds";
  Tensor rows = given_tensor(inputs.at(name), name, {-1, config.text_width * config.text_states});
  const int64_t length = rows.size(0);
  if (const auto found = inputs.find(prompt + "_attention_mask"); found != inputs.end()) {
    const auto& [mask_name, stored] = *found;
    if (stored.shape != Shape{1, length})
      stored.file.refuse(concat(quote(mask_name), " must have the shape [1, ", length, "]"));
    const Tensor mask = convert(stored.view(), DType::f32);
    const std::span<const float> flags = mask.floats();
    const int64_t first = std::ranges::find(flags, 1.0F) - flags.begin();
    const int64_t count = std::ranges::count(flags, 1.0F);
    if (std::ranges::count(flags.subspan(first, count), 1.0F) != count ||
        std::ranges::count(flags, 0.0F) != length - count) {
      stored.file.refuse(concat(quote(mask_name), " must be one run of ones among zeros"));
    }
    rows = rows.slice(0, first, first + count);
  }
  const bool whole_rounds =
      std::ranges::all_of(config.stacks, [length](const auto& stack) { return length % stack.registers == 0; });
  return {rows.unflatten(1, {config.text_width, config.text_states}).permute({0, 2, 1}),
          whole_rounds ? length : std::max(length, kTextLength)};
}

class LtxRecipe final : public Recipe {
 public:
  explicit LtxRecipe(const ModelFolder& model) : model_(model) {}

  AnyNetwork& transformer(Networks& networks, Expert /*expert*/) const override {
    return networks.get<Transformer>("transformer");
  }

  std::unique_ptr<Job> read_job(const Request& request, bool only_to_plan, const NoteSink& note) override {
    Settings settings = resolve_settings(request, model_, note);
    const ConnectorsConfig connectors = ConnectorsConfig::read(model_.config("connectors"));
    check_that_parts_fit(settings, connectors);
    const Inputs inputs = read_inputs(request.inputs, {"noise", "audio_noise", "prompt_embeds", "prompt_attention_mask",
                                                       "negative_prompt_embeds", "negative_prompt_attention_mask"});
    const auto noise = [&](const std::string& name, const Shape& shape) {
      return inputs.contains(name) ? given_tensor(inputs.at(name), name, shape) : Tensor();
    };
    const Latents given{noise("noise", settings.video_of(settings.stages[0])), noise("audio_noise", settings.audio)};

    const auto read_prompt = [&](const std::string& text, const char* what, const std::string& name) -> Prompt {
      if (inputs.contains(name + "_embeds")) return {.text = given_text(inputs, name, connectors)};
      if (const auto mask = inputs.find(name + "_attention_mask"); mask != inputs.end()) {
        mask->second.file.refuse(concat("holds ", quote(mask->first), " without ", name, "_embeds"));
      }
      TokenIds ids = prompts_.read(text, what, only_to_plan, note);
      check_text_encoder(ids, connectors);
      return {.ids = std::move(ids)};
    };
    std::vector prompts{read_prompt(request.prompt, "the prompt", "prompt")};
    if (settings.has_negative_prompt())
      prompts.push_back(read_prompt(request.negative_prompt, "the negative prompt", "negative_prompt"));
    return make_job(std::move(settings), std::move(prompts), given);
  }

  double default_fps() const override { return kDefaultFps; }
  Shape video_shape() const override { return {VaeConfig::read(model_.config("vae")).channels, -1, -1, -1}; }

  Shape audio_shape() const override {
    const AudioVaeConfig config = AudioVaeConfig::read(model_.config("audio_vae"));
    return {config.channels, -1, config.mel_bins / AudioVaeConfig::kStride};
  }

  std::unique_ptr<Decoding> decoding_of(const Latents& latents) const override {
    return make_decoding(model_, latents);
  }

 private:
  void check_that_parts_fit(const Settings& settings, const ConnectorsConfig& connectors) const {
    for (const Modality modality : kModalities) {
      const int64_t given = connectors.stacks[modality].heads.width();
      const int64_t taken = settings.transformer.streams[modality].heads.width();
      model_.require_fit(given == taken, "connectors and transformer",
                         concat("their widths are ", given, " and ", taken));
    }
    if (settings.request.decode || settings.upsampler) {
      const VaeConfig vae = VaeConfig::read(model_.config("vae"));
      const Shape strides{vae.time_stride(), vae.space_stride(), vae.space_stride()};
      model_.require_fit(vae.channels == settings.channels && strides == settings.transformer.strides,
                         "transformer and vae", "their latents differ in channels or strides");
    }
    if (settings.upsampler && UpsamplerConfig::of(*settings.upsampler).channels != settings.channels) {
      throw InputError(concat(settings.upsampler->name, ": is for latents of other than this model's ",
                              settings.channels, " channels. Use the --upsampler that was published with it"));
    }
  }

  void check_text_encoder(const TokenIds& ids, const ConnectorsConfig& connectors) const {
    const DecoderConfig text = DecoderConfig::read(model_.config("text_encoder"));
    model_.require_fit(text.width == connectors.text_width && std::ssize(text.layers) + 1 == connectors.text_states,
                       "text_encoder and connectors", "they differ in width or in the number of hidden states");
    prompts_.check_vocabulary(ids, text.vocabulary);
  }

  const ModelFolder& model_;
  PromptReader prompts_{model_, kTextLength, stripped};
};

}  // namespace
}  // namespace mutoscope::ltx2

namespace mutoscope {

std::unique_ptr<Recipe> ltx2_recipe(const ModelFolder& model) { return std::make_unique<ltx2::LtxRecipe>(model); }

}  // namespace mutoscope
