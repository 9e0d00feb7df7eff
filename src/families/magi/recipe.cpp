#include "engine/recipe.h"

#include <algorithm>
#include "core/text.h"
#include "engine/encoded_clip.h"
#include "engine/images.h"
#include "engine/inputs.h"
#include "engine/planner.h"
#include "engine/prompts.h"
#include "engine/resolving.h"
#include "families/magi/caption.h"
#include "families/magi/coding.h"
#include "families/magi/networks/tiles.h"
#include "families/magi/recipe.h"
#include "families/magi/sampler.h"
#include "formats/npz.h"
#include "formats/resize.h"
#include "mutoscope/error.h"

namespace mutoscope::magi {
namespace {

// The special tokens come with the upstream code, and not with the weights.
constexpr std::string_view kSpecialTokensAddress =
    "https://github.com/SandAI-org/MAGI-1/raw/main/example/assets/special_tokens.npz";
// These rows of the special tokens hold the high-quality token and the first of eight duration tokens, which count the
// chunks still to follow.
constexpr int64_t kQualityToken = 1;
constexpr int64_t kDurationToken = 7;
constexpr int64_t kDurations = 8;

// A job reads its sources before any network runs.
struct Sources {
  std::vector<Prompt> prompts;  // The request's own prompt comes first, then its changes.
  Tensor special_tokens;        // optional, [tokens, text width]
  Tensor prefix_frames;         // optional, [frames, height, width, 3]
  Tensor prefix;
  EncodedClip past;  // With --extend, the prefix is the end of these latents.
  Tensor noise;
};

class MagiJob final : public Job {
 public:
  MagiJob(Settings settings, Sources sources) : settings_(std::move(settings)), sources_(std::move(sources)) {}

  const Request& settings() const override { return settings_.request; }
  int64_t steps() const override { return settings_.schedule.rounds(); }
  int64_t passes() const override { return settings_.guidance.empty() ? 1 : 3; }
  const Footage* footage() const override { return settings_.footage.get(); }
  void expect_changing_adapters() override { adapters_change_ = true; }

  Message ways_to_shrink() const override {
    if (reach_of(settings_)) return message("lower {width} or {height}");
    if (settings_.budget) return message("lower {width}, {height} or {kv_budget}");
    return message("lower {width}, {height} or {frames}, or set a {kv_budget}");
  }

  std::vector<int64_t> chunk_starts() const override {
    std::vector<int64_t> starts;
    for (int64_t chunk = settings_.schedule.given; chunk < settings_.schedule.chunks; ++chunk)
      starts.push_back(settings_.start_of(chunk));
    return starts;
  }

  Latents placeholders() const override {
    Shape shape = settings_.chunk;
    shape[1] = settings_.past_emitted() + settings_.schedule.chunks * shape[1] - settings_.first_emitted();
    return {.video = Tensor::placeholder(shape), .chunking = settings_.chunking()};
  }

  void plan(Planner& planner) const override {
    const std::vector<Prompt> prompts = plan_prompts(t5_encoder(), sources_.prompts, planner);
    if (const Tensor& frames = sources_.prefix_frames) {
      encoder_of(planner.networks()).weights.load(Planner::ignore);
      encode(Tensor::placeholder(frames.shape()), settings_.coding, planner.networks());
      planner.record(encoder_of(planner.networks()), planner.take_work(), frames.bytes());
    }
    sources_.past.plan(planner, bytes_of(prompts));
    auto& network = planner.networks().get<Transformer>("transformer");
    network.weights.load(Planner::ignore);
    const Start start{.text_of = [&](int64_t chunk) { return text_of(prompts, chunk, false); }};
    const Work work = ChunkSampler(network, settings_, start, adapters_change_).trace(planner);
    // Each chunk in the window has its sample, increment, velocity and text.
    const int64_t each = 3 * f32_bytes(settings_.chunk) +
                         f32_bytes({settings_.transformer.text_length, settings_.transformer.text_width});
    const int64_t prefix = f32_bytes(settings_.chunk) * (settings_.schedule.given + 1);
    planner.record(network, work, bytes_of(prompts) + prefix + (settings_.schedule.window + 2) * each);
  }

  void encode_prompts(Networks& networks, const ProgressSink& progress) override {
    encode_prompts_with(t5_encoder(), sources_.prompts, networks, progress);
    sources_.past.encode(networks, output_of(settings(), networks), Planner::ignore);
    if (const Tensor& past = sources_.past.latents())
      sources_.prefix = part_of(past, {past.size(1) - settings_.prefix_frames, settings_.prefix_frames});
    if (!sources_.prefix_frames) return;
    sources_.prefix = encode(std::exchange(sources_.prefix_frames, {}), settings_.coding, networks);
    release_encoder(encoder_of(networks));
    check_encoded(sources_.prefix);
  }

  Latents denoise(Networks& networks, const Hooks& hooks) const override {
    auto& network = networks.get<Transformer>("transformer");
    hooks.bind({Expert::low_noise, 0});
    hooks.load(network);
    if (settings_.past_emitted() > 0) sources_.past.emit(settings_.chunking(), hooks);
    const Start start{[this](int64_t chunk) { return text_of(sources_.prompts, chunk, true); }, sources_.prefix,
                      sources_.noise};
    ChunkSampler(network, settings_, start, adapters_change_).run(hooks);
    return {};
  }

 private:
  // The special tokens go in front of a prompt that T5 has read. Given embeddings are used as they are.
  Tensor text_of(const std::vector<Prompt>& prompts, int64_t chunk, bool with_values) const {
    const Prompt& prompt = prompts[prompt_at(settings(), settings_.start_of(chunk))];
    const Tensor& rows = prompt.embeddings;
    if (prompt.ids.empty() || !sources_.special_tokens) return rows;
    const Shape shape{std::min(rows.size(0) + 2, settings_.transformer.text_length), rows.size(1)};
    if (!with_values) return Tensor::placeholder(shape);
    Tensor text = Tensor::empty(shape);
    const int64_t to_follow = std::min(settings_.schedule.chunks - 1 - chunk, kDurations - 1);
    copy_elements(sources_.special_tokens[kDurationToken + to_follow], text[0]);
    copy_elements(sources_.special_tokens[kQualityToken], text[1]);
    copy_elements(rows.slice(0, 0, shape[0] - 2), text.slice(0, 2, shape[0]));
    return text;
  }

  Settings settings_;
  Sources sources_;
  bool adapters_change_ = false;
};

class MagiRecipe final : public Recipe {
 public:
  explicit MagiRecipe(const ModelFolder& model) : model_(model) {}

  AnyNetwork& transformer(Networks& networks, Expert /*expert*/) const override {
    return networks.get<Transformer>("transformer");
  }

  AnyNetwork* text_network(Networks& networks, NetworkKind kind) const override {
    return kind == NetworkKind::text_encoder ? &t5_encoder().network(networks) : nullptr;
  }

  std::unique_ptr<Job> read_job(const Request& request, const JobContext& context) const override {
    Settings settings = resolve_size(request, context);
    const Inputs inputs = read_inputs(request.inputs, {"noise", "prompt_embeds", "prefix_latents"});
    Sources sources;
    resolve_sampling(settings, model_, read_prefix(settings, inputs, context, sources), context.note);
    if (inputs.contains("noise")) {
      Shape whole = settings.chunk;
      whole[1] *= settings.schedule.chunks;
      sources.noise = given_tensor(inputs.at("noise"), "noise", whole);
    }
    if (request.decode || sources.prefix_frames || sources.past.latents()) {
      model_.require_fit(vae().channels == settings.chunk[0], "transformer and vae",
                         concat("they have ", settings.chunk[0], " and ", vae().channels, " latent channels"));
    }
    read_text(settings, inputs, context, sources);
    return std::make_unique<MagiJob>(std::move(settings), std::move(sources));
  }

  double default_fps() const override { return Coding::read(model_.config("transformer")).fps; }
  Shape video_shape() const override { return {vae().channels, -1, -1, -1}; }

  std::unique_ptr<Decoding> decoding_of(const Latents& latents) const override {
    return make_decoding(Coding::read(model_.config("transformer")), latents);
  }

 private:
  Json config_of(const char* part, const char* published, const char* flag) const {
    if (model_.has(part)) return model_.config(part);
    throw InputError(concat(model_.folder().path(), ": MAGI-1's ", published,
                            " was not found. Download it, or give its folder with ", flag));
  }

  VaeConfig vae() const { return VaeConfig::read(config_of("vae", "ckpt/vae", "--vae")); }

  // The result is the clip's last frames, as f32 [frames, height, width, 3].
  static Tensor read_clip(const Settings& settings, const JobContext& context) {
    const Request& request = settings.request;
    const std::shared_ptr<Clip> clip = context.media.open_clip(request.prefix_video, settings.coding.fps);
    note_fit(Tensor::placeholder({clip->height(), clip->width(), 3}), request, fit_of(request), request.prefix_video,
             context.note);
    if (clip->frames() > kPrefixFrames)
      context.note(concat(request.prefix_video, ": the video goes on from its last ", kPrefixFrames, " frames"));
    const Shape shape{std::min(clip->frames(), kPrefixFrames), request.height.value_or(0), request.width.value_or(0),
                      3};
    if (!context.media.reserve(request.prefix_video, f32_bytes(shape))) return Tensor::placeholder(shape);
    Tensor frames = Tensor::empty(shape);
    for (int64_t i = 0; i < shape[0]; ++i) {
      const Tensor frame = clip->frame(clip->frames() - shape[0] + i);
      copy_elements(resized(frame, shape[2], shape[1], Filter::bicubic, fit_of(request)), frames[i]);
    }
    return frames;
  }

  // The prefix is whole chunks of the past, so that the new chunks are whole too.
  static int64_t take_past(const Settings& settings, Sources& sources) {
    const auto encoder = [&](const Shape& latents) { return make_encoding(settings.coding, latents); };
    sources.past = EncodedClip::past_of(*settings.footage, encoder, settings.chunk, kSpaceStride);
    const int64_t past = settings.footage->past_latents;
    const int64_t chunk = settings.chunk[1];
    return past < chunk ? past : std::min(past / chunk * chunk, round_up(kPrefixFrames / kTimeStride, chunk));
  }

  // The result is the prefix's length in latent frames.
  static int64_t read_prefix(const Settings& settings, const Inputs& inputs, const JobContext& context,
                             Sources& sources) {
    const Request& request = settings.request;
    // At most one of the three is given.
    const std::string path = request.init_image + request.prefix_video + request.extend;
    if (inputs.contains("prefix_latents")) {
      const StoredTensor& stored = inputs.at("prefix_latents");
      if (!path.empty())
        stored.file.refuse(concat("holds prefix_latents, and ", path, " says how the video starts too. Give one"));
      sources.prefix =
          convert(given_tensor(stored, "prefix_latents", {settings.chunk[0], -1, settings.chunk[2], settings.chunk[3]}),
                  DType::f32);
      return sources.prefix.size(1);
    }
    if (path.empty()) return 0;
    if (settings.footage->has_past()) return take_past(settings, sources);
    sources.prefix_frames =
        request.init_image.empty()
            ? read_clip(settings, context)
            : fitted(context.media.image(path), request, path, context.note, Filter::bicubic).unsqueeze(0);
    return latent_frames_of(sources.prefix_frames.size(0), settings.coding);
  }

  void read_text(Settings& settings, const Inputs& inputs, const JobContext& context, Sources& sources) const {
    const TransformerConfig& config = settings.transformer;
    if (!inputs.contains("prompt_embeds") || !settings.request.prompt_changes.empty()) {
      config_of("text_encoder", "ckpt/t5", "--t5xxl");
      sources.special_tokens = read_special_tokens(config.text_width, context.note);
    }
    const auto read_embeddings = [&](const std::string& /*name*/) -> Prompt {
      return {.embeddings = convert(given_tensor(inputs.at("prompt_embeds"), "prompt_embeds", {-1, config.text_width}),
                                    DType::f32)};
    };
    sources.prompts =
        read_prompts(settings.request, inputs, {clean_caption, config.text_length, read_embeddings}, context);
    check_t5(sources.prompts, model_, config.text_width);
  }

  // Upstream rounds the special tokens to f16.
  Tensor read_special_tokens(int64_t width, const NoteSink& note) const {
    const std::string path = model_.part("special_tokens").path();
    if (path.empty()) {
      note(concat("the prompt goes without the upstream tokens for quality and duration. Download ",
                  kSpecialTokensAddress, ", and give it with --special-tokens"));
      return {};
    }
    const File& file = model_.held_file(Folder(""), path);
    const Tensor tokens = convert(read_npz(file, "other_tokens"), DType::f16);
    if (tokens.rank() != 2 || tokens.size(0) < kDurationToken + kDurations || tokens.size(1) != width ||
        !all_finite(tokens)) {
      file.refuse(concat("'other_tokens' must be at least ", kDurationToken + kDurations, " rows of ", width,
                         " finite numbers, and has the shape ", to_string(tokens.shape())));
    }
    return tokens;
  }

  const ModelFolder& model_;
};

}  // namespace

std::unique_ptr<Recipe> make_recipe(const ModelFolder& model) { return std::make_unique<MagiRecipe>(model); }

}  // namespace mutoscope::magi
