#include "engine/recipe.h"

#include <algorithm>

#include "core/text.h"
#include "engine/inputs.h"
#include "families/ltx2/decoding.h"
#include "families/ltx2/identity.h"
#include "families/ltx2/job.h"
#include "families/ltx2/length.h"
#include "families/ltx2/networks/duration_head.h"
#include "families/ltx2/networks/upsampler.h"
#include "families/ltx2/recipe.h"
#include "families/ltx2/versions.h"
#include "mutoscope/error.h"
#include "text/decoder_config.h"
#include "text/unicode.h"

namespace mutoscope::ltx2 {
namespace {

constexpr int64_t kGemmaBos = 2;

// This matches Python's strip(), which also removes the four separator characters 0x1c to 0x1f.
std::string stripped(std::string_view prompt) {
  std::vector<unicode::Character> characters = unicode::characters(prompt);
  std::erase_if(characters,
                [](unicode::Character c) { return unicode::is_space(c.code) || (c.code >= 0x1c && c.code < 0x20); });
  return characters.empty() ? "" : std::string(characters.front().bytes.begin(), characters.back().bytes.end());
}

Span masked_tokens(const StoredTensor& stored, const std::string& name, int64_t length) {
  if (stored.shape != Shape{1, length})
    stored.file.refuse(concat(quote(name), " must have the shape [1, ", length, "]"));
  const Tensor mask = convert(stored.view(), DType::f32);
  const std::span<const float> flags = mask.floats();
  const int64_t first = std::ranges::find(flags, 1.0F) - flags.begin();
  const int64_t count = std::ranges::count(flags, 1.0F);
  if (std::ranges::count(flags.subspan(first, count), 1.0F) != count ||
      std::ranges::count(flags, 0.0F) != length - count) {
    stored.file.refuse(concat(quote(name), " must be one run of ones among zeros"));
  }
  return {first, count};
}

// A token's first hidden state is its embedding. A prompt starts with a single <bos>, so a leading run of one repeated
// token is padding.
Span unpadded_tokens(const Tensor& states) {
  const Tensor embeddings = convert(states.select(1, 0), DType::f32);
  int64_t run = 1;
  while (run < states.size(0) && std::ranges::equal(embeddings[run].floats(), embeddings[0].floats())) ++run;
  const int64_t padding = run > 1 && run < states.size(0) ? run : 0;
  return {padding, states.size(0) - padding};
}

// The reference implementation's embeddings are [1, length, (channel, state)].
Prompt given_text(const Inputs& inputs, const std::string& prompt, const ConnectorsConfig& config) {
  const std::string name = prompt + "_embeds";
  const std::string mask = prompt + "_attention_mask";
  const Tensor states = given_tensor(inputs.at(name), name, {-1, config.text_width * config.text_states})
                            .unflatten(1, {config.text_width, config.text_states})
                            .permute({0, 2, 1});
  const int64_t length = states.size(0);
  const auto [first, count] =
      inputs.contains(mask) ? masked_tokens(inputs.at(mask), mask, length) : unpadded_tokens(states);
  const bool whole_rounds =
      std::ranges::all_of(config.stacks, [length](const auto& stack) { return length % stack.registers == 0; });
  return {.embeddings = states.slice(0, first, first + count),
          .padding = (whole_rounds ? length : std::max(length, kTextLength)) - count};
}

// The reference implementation also takes noise as tokens: [1, tokens, channels] for video, and
// [1, length, (channel, bin)] for audio.
Tensor given_noise(const Inputs& inputs, const std::string& name, const Shape& shape) {
  if (!inputs.contains(name)) return {};
  const StoredTensor& stored = inputs.at(name);
  if (stored.shape.size() != 3) return given_tensor(stored, name, shape);
  if (shape.size() == 3) {
    return given_tensor(stored, name, {shape[1], shape[0] * shape[2]})
        .unflatten(1, {shape[0], shape[2]})
        .permute({1, 0, 2});
  }
  const Shape grid(shape.begin() + 1, shape.end());
  return given_tensor(stored, name, {element_count(grid), shape[0]}).unflatten(0, grid).permute({3, 0, 1, 2});
}

// Google's Gemma 4 has the same tensors as the one that Lightricks have trained further, so only its labels can tell.
void note_stock_gemma(const ModelFolder& model, const NoteSink& note) {
  if (!model.is_replaced("text_encoder")) return;
  const Checkpoint weights = model.checkpoint("text_encoder");
  const auto names_ltx = [](const auto& file) {
    return file.second.contains("gemma_config") && mentions(file.second.at("gemma_config"), "ltx");
  };
  if (mentions(weights.name, "ltx") || std::ranges::any_of(weights.files, names_ltx)) return;
  note(weights.name +
       " does not say that it is LTX-2.5's own Gemma 4. With Google's, the video will not follow the prompt");
}

class LtxRecipe final : public Recipe {
 public:
  explicit LtxRecipe(const ModelFolder& model) : model_(model) {}

  AnyNetwork& transformer(Networks& networks, Expert /*expert*/) const override {
    return networks.get<Transformer>("transformer");
  }

  AnyNetwork* text_network(Networks& networks, NetworkKind kind) const override {
    return kind == NetworkKind::connectors ? &networks.get<Connectors>("connectors")
                                           : &gemma_encoder().network(networks);
  }

  Identity identify(std::span<const LabelledLora> loras, Request& request, const NoteSink& note) const override {
    return ltx2::identify(model_, loras, request, note);
  }

  std::unique_ptr<Job> read_job(const Request& request, const JobContext& context) const override {
    const Inputs inputs = read_inputs(request.inputs, {"noise", "audio_noise", "prompt_embeds", "prompt_attention_mask",
                                                       "negative_prompt_embeds", "negative_prompt_attention_mask"});
    const bool assumes_length = leaves_length_to_head(request, inputs, model_);
    Request sized = request;
    if (assumes_length) sized.frames = assumed_frames(request, TransformerConfig::read(model_.config("transformer")));
    Settings settings = resolve_settings(sized, context);
    settings.assumes_length = assumes_length;
    const ConnectorsConfig connectors = ConnectorsConfig::read(model_.config("connectors"));
    check_that_parts_fit(settings, connectors);
    const Latents given{given_noise(inputs, "noise", settings.video_of(settings.stages[0])),
                        given_noise(inputs, "audio_noise", settings.audio)};

    PromptFormat format{stripped, kTextLength,
                        [&](const std::string& name) { return given_text(inputs, name, connectors); }};
    if (settings.has_negative_prompt()) format.negative_prompt = kNegativePrompt;
    if (settings.transformer.is_2_5()) format.first_token = kGemmaBos;
    std::vector<Prompt> prompts = read_prompts(settings.request, inputs, format, context);
    for (const Prompt& prompt : prompts) {
      if (!prompt.embeddings) check_text_encoder(prompt.ids, connectors);
    }
    if (settings.transformer.is_2_5() && !prompts[0].embeddings) note_stock_gemma(model_, context.note);
    return make_job(std::move(settings), std::move(prompts), given, model_);
  }

  void check_loras(std::span<const LabelledLora> loras, const Request& settings, Identity& identity,
                   const NoteSink& /*note*/) const override {
    check_second_stage(model_, loras, settings, identity);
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
    if (settings.assumes_length) {
      const auto [video, audio] = DurationHeadConfig::read(model_.config("duration_head")).text_widths;
      model_.require_fit(
          video == connectors.stacks[kVideo].heads.width() && audio == connectors.stacks[kAudio].heads.width(),
          "connectors and duration_head", "they differ in width");
    }
    if (settings.request.decode || settings.upsampler || settings.has_images()) {
      const VaeConfig vae = VaeConfig::read(model_.config("vae"));
      const Shape strides{vae.time_stride(), vae.space_stride(), vae.space_stride()};
      model_.require_fit(vae.channels == settings.channels && strides == settings.transformer.strides,
                         "transformer and vae", "their latents differ in channels or strides");
    }
    if (settings.upsampler && UpsamplerConfig::of(*settings.upsampler).channels != settings.channels) {
      throw InputError(message(settings.upsampler->name, ": is for latents of other than this model's ",
                               settings.channels, " channels. Use the {upsampler} that was published with it"));
    }
  }

  void check_text_encoder(const TokenIds& ids, const ConnectorsConfig& connectors) const {
    const DecoderConfig text = DecoderConfig::read(model_.config("text_encoder"));
    if (const bool is_4 = text.design == DecoderConfig::Design::gemma4; is_4 != is_2_5(model_)) {
      refuse_other_release(
          concat(model_.checkpoint("text_encoder").name, ": is Gemma ", is_4 ? 4 : 3, ", the text encoder"), model_,
          is_4 ? "Give Gemma 3 with --llm" : "Give LTX-2.5's own Gemma 4 with --llm");
    }
    model_.require_fit(text.width == connectors.text_width && std::ssize(text.layers) + 1 == connectors.text_states,
                       "text_encoder and connectors", "they differ in width or in the number of hidden states");
    check_vocabulary(ids, text.vocabulary, model_);
  }

  const ModelFolder& model_;
};

}  // namespace

std::unique_ptr<Recipe> make_recipe(const ModelFolder& model) { return std::make_unique<LtxRecipe>(model); }

}  // namespace mutoscope::ltx2
