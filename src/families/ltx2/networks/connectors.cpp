#include "families/ltx2/networks/connectors.h"

#include <cmath>

namespace mutoscope::ltx2 {
namespace {

constexpr int64_t kProjectionParts = 16;
constexpr float kBlockEps = 1e-6F;

Scope scope_of(const Scope& root, Modality modality, const char* part) {
  return root / ((modality == kVideo ? "video_" : "audio_") + std::string(part));
}

Span rows_of_part(int64_t width, int64_t part) {
  const int64_t parts = std::min(kProjectionParts, width);
  return {width * part / parts, width * (part + 1) / parts - width * part / parts};
}

Linear projection_part(const Scope& scope, const Shape& shape, int64_t part) {
  Piece piece = Piece::shared((scope / "weight").name(), shape[0], scope.channels(shape[1]));
  piece.rows = {rows_of_part(shape[0], part)};
  return {scope.weights(), {piece}};
}

}  // namespace

Connectors::Stack::Stack(const ConnectorsConfig& config, const Scope& root, Modality modality)
    : registers(&(scope_of(root, modality, "connector") / "learnable_registers")
                     .plain({config.stacks[modality].registers, config.stacks[modality].heads.width()})),
      projection(root.weights(), std::min(kProjectionParts, config.stacks[modality].heads.width()),
                 [&](int64_t index) {
                   return projection_part(
                       scope_of(root, modality, "text_proj_in"),
                       {config.stacks[modality].heads.width(), config.text_width * config.text_states}, index);
                 },
                 {.sensitive = true}),
      blocks(root.weights(), config.stacks[modality].layers,
             [&](int64_t index) {
               const Scope scope = scope_of(root, modality, "connector.transformer_blocks") / index;
               const Heads& heads = config.stacks[modality].heads;
               return Block{{scope / "attn1", heads.width(), heads},
                            FeedForward(scope / "ff", heads.width(), 4 * heads.width(),
                                        config.stacks[modality].feed_forward_bias)};
             },
             {.sensitive = true}) {
  if (config.projection_bias)
    bias = &scope_of(root, modality, "text_proj_in.bias").plain({config.stacks[modality].heads.width()});
}

Connectors::Connectors(const ConnectorsConfig& config, WeightSet& weights)
    : config_(config),
      ops_(weights.ops()),
      features_(Scope(weights).channels(config.text_width * config.text_states)),
      stacks_{{{config, Scope(weights), kVideo}, {config, Scope(weights), kAudio}}} {
  weights.stream(weights.block_count());
  weights.refuse_unclaimed([](std::string_view) { return false; });
}

std::vector<PerModality<Tensor>> Connectors::connect(const std::vector<Text>& texts,
                                                     const std::function<void(double)>& progress) const {
  std::vector<Tensor> features(texts.size());
  for (size_t text = 0; text < texts.size(); ++text) features[text] = features_of(texts[text].states);
  const PerModality<std::vector<Tensor>> streams{project(kVideo, texts, features), project(kAudio, texts, features)};
  features.clear();

  const Norm norm{Norm::Kind::rms, kBlockEps};
  std::vector<PerModality<Tensor>> results(texts.size());
  for (const Modality modality : kModalities) {
    const Heads& heads = config_.stacks[modality].heads;
    std::vector<Rotation> rotations;
    for (const Text& text : texts) {
      std::vector<float> positions(text.length);
      for (int64_t i = 0; i < text.length; ++i) positions[i] = static_cast<float>(i) / config_.longest_text;
      rotations.push_back(
          {ops_, {{.grid = {text.length}, .axes = {positions}}}, heads.width(), heads.count, config_.theta});
    }
    const Blocks<Block>& blocks = stacks_[modality].blocks;
    blocks.for_each([&](const Block& block, int64_t index) {
      for (size_t text = 0; const Tensor& x : streams[modality]) {
        block.attention.within(x, ops_.normalize(x, norm, ops_.type()), rotations[text++], index);
        block.feed_forward.add_to(x, ops_.normalize(x, norm, ops_.type()), {});
      }
      progress(((modality == kVideo ? 0 : 1) + blocks.done_after(index)) / 2);
    });
    for (size_t text = 0; const Tensor& x : streams[modality]) {
      results[text++][modality] = ops_.download(ops_.normalize(x, norm, DType::f32));
    }
  }
  return results;
}

// Each hidden state is normalised on its own, and a token's states are interleaved: [tokens, (channel, state)].
Tensor Connectors::features_of(const Tensor& states) const {
  const int64_t tokens = states.size(0);
  const Tensor features = ops_.empty({tokens, config_.text_width, config_.text_states}, ops_.type());
  for (int64_t token = 0; token < tokens; ++token) {
    const Tensor normalized = ops_.normalize(ops_.upload(states[token]), {Norm::Kind::rms, kBlockEps}, DType::f32);
    ops_.copy(normalized.permute({1, 0}), features[token]);
  }
  return features.flatten(1).slice(1, features_.start, features_.stop());
}

// The registers repeat over the whole length, and the real tokens then replace the first rows.
std::vector<Tensor> Connectors::project(Modality modality, const std::vector<Text>& texts,
                                        const std::vector<Tensor>& features) const {
  const Stack& stack = stacks_[modality];
  const int64_t width = config_.stacks[modality].heads.width();
  const int64_t registers = config_.stacks[modality].registers;
  const Tensor bias = stack.bias != nullptr ? stack.bias->tensor() : ops_.constant({width}, 0);
  std::vector<Tensor> streams;
  for (const Text& text : texts) {
    const int64_t rounds = ceil_div(text.length, registers);
    const Tensor tiled = ops_.contiguous(stack.registers->tensor().broadcast({rounds, registers, width}), DType::f32);
    const Tensor real = streams.emplace_back(tiled.reshape({rounds * registers, width}).slice(0, 0, text.length))
                            .slice(0, 0, text.states.size(0));
    ops_.copy(bias.broadcast(real.shape()), real);
  }
  const double ratio = static_cast<double>(width) / static_cast<double>(config_.text_width);
  const Tensor scale = ops_.constant({width}, static_cast<float>(std::sqrt(ratio)));
  stack.projection.for_each([&](const Linear& rows, int64_t index) {
    const auto [first, count] = rows_of_part(width, index);
    const int64_t last = first + count;
    for (size_t text = 0; text < texts.size(); ++text) {
      rows.add_to(streams[text].slice(0, 0, features[text].size(0)).slice(1, first, last), features[text],
                  scale.slice(0, first, last));
    }
  });
  return streams;
}

}  // namespace mutoscope::ltx2
