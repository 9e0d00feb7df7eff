#include "text/qwen_vision.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "formats/frames.h"
#include "layers/attention.h"
#include "layers/config_reading.h"

namespace mutoscope {
namespace {

constexpr float kVisionEps = 1e-6F;
constexpr int64_t kPatch = QwenVisionConfig::kPatch;
constexpr int64_t kMerge = QwenVisionConfig::kMerge;

// A file of the tower alone has no prefix, and transformers has kept the tower under each of the others.
std::optional<std::string> tower_prefix_in(const Checkpoint& checkpoint) {
  for (const char* prefix : {"model.visual.", "visual.", ""}) {
    if (checkpoint.tensors.contains(concat(prefix, "merger.linear_fc1.weight"))) return prefix;
  }
  return std::nullopt;
}

Scope tower_root_of(WeightSet& weights) {
  const std::string prefix = tower_prefix_in(weights.checkpoint()).value_or("");
  return prefix.empty() ? Scope(weights) : Scope(weights) / prefix.substr(0, prefix.size() - 1);
}

// The result is the row and the column of a patch, where the patches come square by square.
std::array<int64_t, 2> place_of(int64_t patch, int64_t columns) {
  const int64_t square = patch / (kMerge * kMerge);
  const int64_t squares_across = columns / kMerge;
  return {square / squares_across * kMerge + patch / kMerge % kMerge,
          square % squares_across * kMerge + patch % kMerge};
}

}  // namespace

QwenVisionConfig QwenVisionConfig::read(const Json& whole) {
  const Json config = whole["vision_config"] ? whole["vision_config"] : whole;
  config["hidden_act"].require("gelu_pytorch_tanh");
  require_size(config["patch_size"], kPatch);
  require_size(config["temporal_patch_size"], kFrames);
  require_size(config["spatial_merge_size"], kMerge);
  QwenVisionConfig result{.layers = config["depth"].dimension(),
                          .width = config["hidden_size"].dimension(),
                          .heads = config["num_heads"].dimension(),
                          .hidden = config["intermediate_size"].dimension(),
                          .text_width = config["out_hidden_size"].dimension(),
                          .learned_side = std::llround(std::sqrt(config["num_position_embeddings"].dimension())),
                          .theta = config["rope_parameters"]["rope_theta"].number_or(1e4)};
  if (result.width % (4 * result.heads) != 0)
    config["num_heads"].refuse("must leave a multiple of 4 channels to a head");
  if (result.theta < 1) config.refuse("has a rotary theta below 1");
  for (const Json& layer : config["deepstack_visual_indexes"].items()) {
    const int64_t least = result.deepstack_layers.empty() ? 0 : result.deepstack_layers.back() + 1;
    result.deepstack_layers.push_back(layer.integer(least, result.layers - 1));
  }
  return result;
}

bool QwenVision::is_in(const Checkpoint& checkpoint) { return tower_prefix_in(checkpoint).has_value(); }

QwenVision::Block::Block(const QwenVisionConfig& config, const Scope& scope)
    : attention_norm(LearnedNorm::layer(scope / "norm1", config.width, kVisionEps)),
      qkv(scope / "attn.qkv", config.width, 3 * config.width),
      out(scope / "attn.proj", config.width, config.width),
      feed_forward_norm(LearnedNorm::layer(scope / "norm2", config.width, kVisionEps)),
      feed_forward{Linear(scope / "mlp.linear_fc1", config.width, config.hidden), Activation::gelu_tanh,
                   Linear(scope / "mlp.linear_fc2", config.hidden, config.width)} {}

QwenVision::Merger::Merger(const QwenVisionConfig& config, const Scope& scope, int64_t norm_width)
    : norm_width(norm_width),
      norm(LearnedNorm::layer(scope / "norm", norm_width, kVisionEps)),
      first(scope / "linear_fc1", kMerge * kMerge * config.width, kMerge * kMerge * config.width),
      second(scope / "linear_fc2", kMerge * kMerge * config.width, config.text_width) {}

QwenVision::QwenVision(const QwenVisionConfig& config, WeightSet& weights)
    : QwenVision(config, tower_root_of(weights)) {
  weights.stream(blocks_.size());
  const std::string prefix = tower_prefix_in(weights.checkpoint()).value_or("");
  weights.refuse_unclaimed([&prefix](std::string_view name) { return !name.starts_with(prefix); });
}

QwenVision::QwenVision(const QwenVisionConfig& config, const Scope& root)
    : config_(config),
      weights_(root.weights()),
      ops_(root.ops()),
      patch_embedding_(root / "patch_embed.proj", 3, config.width,
                       {.keep_f32 = true, .kernel = {Config::kFrames, kPatch, kPatch}}),
      position_embedding_(
          Piece::whole((root / "pos_embed.weight").name(), {config.learned_side * config.learned_side, config.width})),
      blocks_(weights_, config.layers, [&](int64_t i) { return Block(config, root / "blocks" / i); },
              {.sensitive = true}),
      mergers_{Merger(config, root / "merger", config.width)} {
  weights_.claim(position_embedding_);
  for (int64_t i = 0; i < std::ssize(config.deepstack_layers); ++i)
    mergers_.emplace_back(config, root / "deepstack_merger_list" / i, kMerge * kMerge * config.width);
}

std::vector<Tensor> QwenVision::encode(std::span<const FramePair> pairs,
                                       const std::function<void(double)>& progress) const {
  std::vector<Stream> streams;
  for (const FramePair& pair : pairs) streams.push_back(embed(pair));
  blocks_.for_each([&](const Block& block, int64_t index) {
    const auto deepstack = std::ranges::find(config_.deepstack_layers, index);
    for (const Stream& stream : streams) {
      run(block, stream);
      if (deepstack != config_.deepstack_layers.end())
        merge(1 + (deepstack - config_.deepstack_layers.begin()), stream);
    }
    progress(blocks_.done_after(index));
  });
  std::vector<Tensor> results;
  for (const Stream& stream : streams) {
    merge(0, stream);
    results.push_back(stream.features);
  }
  return results;
}

QwenVision::Stream QwenVision::embed(const FramePair& pair) const {
  const int64_t rows = pair[0].size(0) / kPatch;
  const int64_t columns = pair[0].size(1) / kPatch;
  // A patch's values are ordered colour, frame, row, column.
  const Shape shape{rows / kMerge, columns / kMerge, kMerge, kMerge, 3, Config::kFrames, kPatch, kPatch};
  const bool computes = ops_.backend().computes();
  const Tensor patches = computes ? Tensor::empty(shape) : Tensor::placeholder(shape);
  for (int64_t frame = 0; computes && frame < Config::kFrames; ++frame) {
    const Tensor pixels =
        values_of_levels(pair[frame]).reshape({rows / kMerge, kMerge, kPatch, columns / kMerge, kMerge, kPatch, 3});
    copy_elements(pixels.permute({0, 3, 1, 4, 6, 2, 5}), patches.select(5, frame));
  }
  const Tensor x = learned_positions(rows, columns);
  patch_embedding_.add_to(x, ops_.upload(patches.reshape({rows * columns, patches.count() / (rows * columns)})));
  const Shape features{std::ssize(mergers_), rows / kMerge, columns / kMerge, config_.text_width};
  return {x, rotations(rows, columns), computes ? Tensor::empty(features) : Tensor::placeholder(features)};
}

// The learned grid is stretched over the image by bilinear interpolation, corner to corner.
Tensor QwenVision::learned_positions(int64_t rows, int64_t columns) const {
  return ops_.table({rows * columns, config_.width}, [&](std::span<float> table) {
    const int64_t side = config_.learned_side;
    const Tensor grid = weights_.read_floats(position_embedding_).unflatten(0, {side, side});
    const auto between = [side](int64_t index, int64_t count) {
      const double at = static_cast<double>(index * (side - 1)) / static_cast<double>(count - 1);
      const auto before = static_cast<int64_t>(at);
      return std::tuple(before, std::min(before + 1, side - 1), static_cast<float>(at - static_cast<double>(before)));
    };
    auto next = table.begin();
    for (int64_t patch = 0; patch < rows * columns; ++patch) {
      const auto [row, column] = place_of(patch, columns);
      const auto [top, bottom, down] = between(row, rows);
      const auto [left, right, across] = between(column, columns);
      const std::array corners{grid[top][left].floats(), grid[top][right].floats(), grid[bottom][left].floats(),
                               grid[bottom][right].floats()};
      for (int64_t i = 0; i < config_.width; ++i) {
        *next++ = std::lerp(std::lerp(corners[0][i], corners[1][i], across),
                            std::lerp(corners[2][i], corners[3][i], across), down);
      }
    }
  });
}

// The first half of a head's pairs turns with the patch's row, and the second half with its column.
SplitRope QwenVision::rotations(int64_t rows, int64_t columns) const {
  const int64_t pairs = config_.width / config_.heads / 2;
  const auto table_of = [&](double (*wave)(double)) {
    return ops_.table({rows * columns, pairs}, [&](std::span<float> table) {
      for (int64_t i = 0; i < std::ssize(table); ++i) {
        const int64_t position = place_of(i / pairs, columns)[i % pairs / (pairs / 2)];
        const double frequency =
            std::pow(config_.theta, static_cast<double>(-2 * (i % (pairs / 2))) / static_cast<double>(pairs));
        table[i] = static_cast<float>(wave(static_cast<double>(position) * frequency));
      }
    });
  };
  return {.tables = {{table_of(std::cos), table_of(std::sin), 0}}, .grid = {rows * columns}};
}

void QwenVision::run(const Block& block, const Stream& stream) const {
  const int64_t dim = config_.width / config_.heads;
  const Tensor qkv = split_heads(block.qkv(block.attention_norm(stream.x)), config_.heads, dim);
  // All heads turn alike, so they count as a batch of single heads.
  for (const Tensor& turned : {qkv[0], qkv[1]}) ops_.split_rope(turned.permute({1, 0, 2}).unsqueeze(2), stream.rope);
  block.out.add_to(stream.x, join_heads(ops_.attention(qkv[0], qkv[1], qkv[2], {attention_scale(dim)})));
  block.feed_forward.add_to(stream.x, block.feed_forward_norm(stream.x), {});
}

void QwenVision::merge(int64_t level, const Stream& stream) const {
  const Merger& merger = mergers_[level];
  const int64_t square = kMerge * kMerge * config_.width;
  const Tensor normed = merger.norm(stream.x.reshape({stream.x.count() / merger.norm_width, merger.norm_width}));
  const Tensor hidden =
      merger.first(normed.reshape({normed.count() / square, square}), {.activation = Activation::gelu_erf});
  const Tensor tokens = ops_.download(merger.second(hidden, {}, DType::f32));
  if (!tokens.is_placeholder()) copy_elements(tokens, stream.features[level].flatten(0));
}

}  // namespace mutoscope
