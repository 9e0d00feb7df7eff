#include "families/h3/prompt.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "engine/prompts.h"
#include "families/h3/networks/config.h"
#include "text/qwen_vl.h"

namespace mutoscope::h3 {
namespace {

// The model reads Qwen's residual stream after this many layers.
constexpr size_t kQwenLayers = 50;
// Upstream cuts no prompt. This is several times the longest that its guide leads to.
constexpr int64_t kMostTextTokens = 16384;
constexpr int64_t kSampledFps = 2;

struct QwenEncoder : QwenVl {
  struct Config : QwenVlConfig {
    static Config read(const Json& config) {
      Config result{QwenVlConfig::read(config)};
      if (result.decoder.layers.size() < kQwenLayers)
        config.refuse(concat("has fewer than the ", kQwenLayers, " layers that the model reads"));
      result.decoder.layers.resize(kQwenLayers);
      return result;
    }
  };

  using QwenVl::QwenVl;
};

// Qwen's processor scales an image, or all of a video's frames together, into this range of pixels.
struct PixelRange {
  static PixelRange of(const ModelFolder& model, const char* config, PixelRange published) {
    const Folder processor = model.part("processor");
    if (!model.has_file(processor, config)) return published;
    const Json size = Json::parse(model.held_file(processor, config))["size"];
    const auto stated = [&size](const char* key, int64_t most, int64_t usual) {
      return size[key] ? size[key].integer(1, most) : usual;
    };
    return {stated("shortest_edge", kMostPixels / 4, published.least),
            stated("longest_edge", INT64_MAX, published.most)};
  }

  // `frame` is one of `count`.
  Tensor fitted(const Tensor& frame, int64_t count) const {
    const int64_t pixels = count * frame.size(0) * frame.size(1);
    if (pixels >= least && pixels <= most) return frame;
    const auto side = [&](int64_t own) {
      const double units = static_cast<double>(own) / QwenVisionConfig::kTokenSide;
      const double scaled =
          pixels > most ? std::floor(units / std::sqrt(static_cast<double>(pixels) / static_cast<double>(most)))
                        : std::ceil(units * std::sqrt(static_cast<double>(least) / static_cast<double>(pixels)));
      return std::max<int64_t>(std::llround(scaled), 1) * QwenVisionConfig::kTokenSide;
    };
    const auto [height, width] = std::pair(side(frame.size(0)), side(frame.size(1)));
    if (frame.is_placeholder()) return Tensor::placeholder({height, width, 3}, DType::u8);
    return levels_of_values(resized(values_of_levels(frame), width, height, Filter::bicubic));
  }

  int64_t least;
  int64_t most;
};

std::string vision_part_of(const ModelFolder& model, int64_t text_width) {
  std::string part = model.has("image_encoder") ? "image_encoder" : "text_encoder";
  if (const Checkpoint weights = model.checkpoint(part); !QwenVision::is_in(weights))
    throw InputError(weights.name + ": has no vision tower, which images and videos need. Give that with --llm_vision");
  const int64_t width = QwenVisionConfig::read(model.config(part)).text_width;
  model.require_fit(width == text_width, "vision tower and text_encoder",
                    concat("their widths are ", width, " and ", text_width));
  return part;
}

}  // namespace

// A Writer appends to a prompt. Each piece of text is tokenised on its own.
class Prompt::Writer {
 public:
  Writer(Prompt& prompt, const JobContext& context) : prompt_(prompt), context_(context) {}

  void add_condition(const Condition& condition) {
    if (condition.samples) add_text(concat("<Audio ", ++audios_, ">: "));
    if (condition.frames.empty()) return;
    if (condition.kind == Condition::Kind::video) return add_video(condition.frames);
    add_text(concat("<Picture ", ++pictures_, ">: "));
    const Tensor image =
        PixelRange::of(context_.model, "preprocessor_config.json", {1 << 16, 1 << 24}).fitted(condition.frames[0], 1);
    add_vision("<|image_pad|>", {image, image});
  }

  void add_text(const std::string& text) {
    if (text.empty()) return;
    // A plan without a tokenizer counts a token for each byte, which is the most that there can be.
    const PromptFormat format{[](std::string_view whole) { return std::string(whole); },
                              is_guessing() ? std::min(std::ssize(text), kMostTextTokens) : kMostTextTokens};
    std::ranges::copy(tokens_of(text, "the prompt", format, context_), std::back_inserter(prompt_.ids_));
  }

  int64_t special_token(std::string_view name) const {
    if (is_guessing()) return 0;
    const TokenIds ids = context_.model.tokenizer().encode(name, kMostTextTokens).ids;
    if (ids.size() == 1) return ids[0];
    throw InputError(
        concat("the tokenizer has no token ", name,
               ". Give --tokenizer MiniMax-H3's own folder, whose tokenizer_config.json adds tokens to Qwen's"));
  }

 private:
  bool is_guessing() const { return context_.only_to_plan && !context_.model.has_tokenizer(); }

  // Each pair of the sampled frames follows its mean time, and a last frame on its own is doubled.
  void add_video(const std::vector<Tensor>& frames) {
    add_text(concat("<Video ", ++videos_, ">: "));
    const int64_t count = ceil_div(std::ssize(frames), kFps / kSampledFps);
    const PixelRange range = PixelRange::of(context_.model, "video_preprocessor_config.json", {1 << 12, 3 << 23});
    std::vector<Tensor> sampled(count);
    for (int64_t i = 0; i < count; ++i) sampled[i] = range.fitted(frames[i * kFps / kSampledFps], round_up(count, 2));
    for (int64_t first = 0; first < count; first += 2) {
      const int64_t second = std::min(first + 1, count - 1);
      add_text(concat("<", std::fixed, std::setprecision(1), static_cast<double>(first + second) / 2 / kSampledFps,
                      " seconds>"));
      add_vision("<|video_pad|>", {sampled[first], sampled[second]});
    }
  }

  void add_vision(std::string_view pad, const FramePair& pair) {
    const int64_t tokens =
        pair[0].size(0) / QwenVisionConfig::kTokenSide * (pair[0].size(1) / QwenVisionConfig::kTokenSide);
    TokenIds& ids = prompt_.ids_;
    prompt_.vision_blocks_.push_back({std::ssize(ids), tokens + 2});
    prompt_.pairs_.push_back(pair);
    ids.push_back(special_token("<|vision_start|>"));
    ids.insert(ids.end(), tokens, special_token(pad));
    ids.push_back(special_token("<|vision_end|>"));
  }

  Prompt& prompt_;
  const JobContext& context_;
  int64_t pictures_ = 0;
  int64_t videos_ = 0;
  int64_t audios_ = 0;
};

Prompt::Prompt(const std::string& text, const std::vector<Condition>& conditions, int64_t text_width,
               const JobContext& context) {
  const ModelFolder& model = context.model;
  const DecoderConfig qwen = QwenEncoder::Config::read(model.config("text_encoder")).decoder;
  model.require_fit(qwen.width == text_width, "text_encoder and transformer",
                    concat("their text widths are ", qwen.width, " and ", text_width));
  Writer writer(*this, context);
  for (const Condition& condition : conditions) writer.add_condition(condition);
  // Qwen's own tokenizer serves a prompt that has none of the markers for speech, lyrics and the like.
  if (text.find("<d>") != std::string::npos || text.find("<|") != std::string::npos) writer.special_token("<d>");
  writer.add_text(text);
  // Qwen needs a token to read, and ComfyUI gives it this one.
  if (ids_.empty()) ids_.push_back(writer.special_token("<|endoftext|>"));
  check_vocabulary(ids_, qwen.vocabulary, model);
  if (!pairs_.empty()) vision_part_ = vision_part_of(model, text_width);
}

Tensor Prompt::encode(Networks& networks, const ProgressSink& progress) const {
  if (states_) return states_;
  progress(0);
  if (pairs_.empty()) {
    const auto read_text = [&] { return std::vector{read(networks, {}, progress)}; };
    return networks.prompt_cache().get({ids_}, networks.ranks().everyone(), read_text)[0];
  }
  constexpr double kTowerShare = 0.2;
  const std::vector<Tensor> features =
      vision_tower(networks).model.encode(pairs_, [&](double done) { progress(kTowerShare * done); });
  vision_tower(networks).weights.release();
  networks.ops().backend().trim();
  return read(networks, features, [&](double done) { progress(std::lerp(kTowerShare, 1.0, done)); });
}

Tensor Prompt::plan(Planner& planner, int64_t host_bytes) const {
  if (states_) return Tensor::placeholder(states_.shape());
  Networks& networks = planner.networks();
  std::vector<Tensor> features;
  if (!pairs_.empty()) {
    features = vision_tower(networks).model.encode(pairs_, Planner::ignore);
    int64_t largest_pair = 0;
    for (size_t i = 0; i < pairs_.size(); ++i) {
      host_bytes += features[i].bytes();
      // The host holds a pair's patches, and one of its frames in f32, while it embeds them.
      largest_pair = std::max(largest_pair, 3 * f32_bytes(pairs_[i][0].shape()));
    }
    planner.record(vision_tower(networks), planner.take_work(), host_bytes + largest_pair);
  }
  Tensor states = read(networks, features, Planner::ignore);
  planner.record(text_encoder_of(networks), planner.take_work(), host_bytes + states.bytes());
  return states;
}

Tensor Prompt::read(Networks& networks, const std::vector<Tensor>& features, const ProgressSink& progress) const {
  std::vector<VisionBlock> blocks;
  blocks.reserve(features.size());
  for (const Span& block : vision_blocks_) blocks.push_back({block.start + 1, features[blocks.size()]});
  return networks.get<QwenEncoder>("text_encoder").model.encode(ids_, blocks, progress);
}

AnyNetwork& text_encoder_of(Networks& networks) { return networks.get<QwenEncoder>("text_encoder"); }

}  // namespace mutoscope::h3
