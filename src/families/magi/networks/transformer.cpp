#include "families/magi/networks/transformer.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "layers/timestep.h"

namespace mutoscope::magi {
namespace {

constexpr int64_t kTimeFrequencies = 256;
constexpr int64_t kNullTextLength = 50;

// With SwiGLU the first layer's rows are two halves.
Linear half_of_first_layer(const TransformerConfig& config, const Scope& scope, int64_t half) {
  Piece piece =
      Piece::whole((scope / "mlp.linear_fc1.weight").name(), {(config.swiglu ? 2 : 1) * config.hidden, config.width()});
  const Share hidden = scope.channels(config.hidden);
  piece.rows = {{half * config.hidden + hidden.start, hidden.count}};
  return {scope.weights(), {piece}};
}

}  // namespace

Transformer::Block::Block(const TransformerConfig& config, const Scope& scope)
    : gates(scope / "ada_modulate_layer.proj.0", config.condition_width, 2 * config.width(), {.sensitive = true}),
      attention(config, scope / "self_attention"),
      after_attention(centred_norm(config, scope / "self_attn_post_norm", config.width())),
      before_feed_forward(LearnedNorm::layer(scope / "mlp.layer_norm", config.width(), config.eps)),
      first(half_of_first_layer(config, scope, 0)),
      second(scope / "mlp.linear_fc2", scope.channels(config.hidden), config.width(), {.bias = false}),
      after_feed_forward(centred_norm(config, scope / "mlp_post_norm", config.width())) {
  if (config.swiglu) first_gate = half_of_first_layer(config, scope, 1);
}

Tensor Transformer::Block::feed_forward(const Tensor& x, const Tensor& gate) const {
  const Tensor h = before_feed_forward(x);
  const Tensor hidden = first_gate ? first(h, {.activation = Activation::silu, .gate = (*first_gate)(h)})
                                   : first(h, {.activation = Activation::gelu_erf});
  return second(hidden, {.gate = gate}, DType::f32);
}

Transformer::Transformer(const TransformerConfig& config, WeightSet& weights) : Transformer(config, Scope(weights)) {
  weights.claim(bands_);
  weights.refuse_unclaimed([](std::string_view name) { return name.ends_with("._extra_state"); });
}

Transformer::Transformer(const TransformerConfig& config, const Scope& root)
    : config_(config),
      weights_(root.weights()),
      ops_(root.ops()),
      heads_(root.heads(config.heads, config.kv_heads)),
      patch_embedding_(root / "x_embedder", config.channel_copies * config.channels, config.width(),
                       {.bias = false, .keep_f32 = true, .kernel = {1, config.patch, config.patch}}),
      time_embedding_{
          Linear(root / "t_embedder.mlp.0", kTimeFrequencies, config.condition_width, {.keep_f32 = true}),
          Activation::silu,
          Linear(root / "t_embedder.mlp.2", config.condition_width, config.condition_width, {.keep_f32 = true})},
      null_text_(&(root / "y_embedder.null_caption_embedding").plain({config.text_length, config.text_width})),
      to_condition_(root / "y_embedder.y_proj_adaln.0", config.text_width, config.condition_width, {.keep_f32 = true}),
      to_context_(root / "y_embedder.y_proj_xattn.0", config.text_width, config.context_width, {.keep_f32 = true}),
      bands_(Piece::whole("rope.bands", {config.head_dim / 8})),
      blocks_(weights_, config.layers, [&](int64_t i) { return Block(config, root / "videodit_blocks.layers" / i); }),
      final_norm_(centred_norm(config, root / "videodit_blocks.final_layernorm", config.width())),
      head_(root / "final_linear.linear", config.width(),
            config.patch * config.patch * config.channel_copies * config.channels, {.bias = false, .keep_f32 = true}) {}

std::vector<Tensor> Transformer::forward(std::span<const Chunk> chunks, const Shape& latents, const History& history,
                                         const std::function<void(double)>& progress) const {
  const Shape grid = grid_of(latents);
  std::vector<Stream> streams;
  for (const Chunk& chunk : chunks) streams.push_back(start(chunk, grid));

  blocks_.for_each([&](const Block& block, int64_t layer) {
    for (size_t i = 0; i < chunks.size(); ++i) {
      const auto recall = [&](const Tensor& queries, const KeysAndValues& own) {
        if (!history.queries.empty() && i + 1 == chunks.size()) {
          const Tensor& kept = history.queries[layer];
          ops_.copy(queries.slice(0, queries.size(0) - kept.size(0), queries.size(0)), kept);
        }
        return chunks[i].access ? history.cache.exchange(layer, *chunks[i].access, own) : own;
      };
      const Stream& stream = streams[i];
      // The gate comes before the norm.
      const auto add = [&](const Tensor& x, const LearnedNorm& norm, const Tensor& gated) {
        ops_.add(x, ops_.normalize(gated, norm.norm(), DType::f32), x);
      };
      const Tensor gates =
          block.gates(stream.condition, {.activation = Activation::tanh}, DType::f32).reshape({2, config_.width()});
      add(stream.x, block.after_attention,
          block.attention(stream.x, stream.context, stream.angles, grid, layer, recall, gates[0]));
      for_token_slices(stream.x.size(0),
                       {&block.first, block.first_gate ? &*block.first_gate : &block.first, &block.second},
                       [&](const auto& own) {
                         add(own(stream.x), block.after_feed_forward, block.feed_forward(own(stream.x), gates[1]));
                       });
    }
    progress(blocks_.done_after(layer));
  });

  std::vector<Tensor> velocities(streams.size());
  std::ranges::transform(streams, velocities.begin(), [&](const Stream& stream) {
    return unpatchify(head_(ops_.normalize(stream.x, final_norm_.norm(), DType::f32)), latents);
  });
  return velocities;
}

// The prompt never enters the condition. One of the null text's last two rows says whether the chunk is conditional.
Transformer::Stream Transformer::start(const Chunk& chunk, const Shape& grid) const {
  const Tensor& null_text = null_text_->tensor();
  const int64_t row = config_.text_length - (chunk.conditional ? 2 : 1);
  const Tensor condition = embed_time(chunk.time);
  if (chunk.step_size) ops_.add(condition, embed_time(*chunk.step_size), condition);
  to_condition_.add_to(condition, null_text.slice(0, row, row + 1));
  const Tensor text =
      chunk.text ? ops_.upload(chunk.text) : null_text.slice(0, 0, std::min(kNullTextLength, config_.text_length));
  return {embed(chunk.patches), ops_.activate(condition, Activation::silu),
          to_context_(text, {.activation = Activation::silu}, ops_.type()), angles_of(grid, chunk.first_frame)};
}

Tensor Transformer::embed_time(float time) const {
  return time_embedding_(ops_.contiguous(sinusoid(ops_, time, kTimeFrequencies, 1000), config_.time_type));
}

// The time coordinate is the absolute frame. Rows and columns are centred, and scaled to a grid of about 16 by 16.
AxisTable Transformer::angles_of(const Shape& grid, int64_t first_frame) const {
  const double zoom = std::sqrt(static_cast<double>(grid[1] * grid[2])) / 16;
  const auto coordinate = [&](size_t axis, int64_t index) {
    if (axis == 0) return static_cast<double>(first_frame + index);
    const auto last = static_cast<double>(grid[axis] - 1);
    return last == 0 ? 0 : (static_cast<double>(index) - last / 2) * ((last + 1) / zoom - 1) / last;
  };
  const int64_t count = bands_.shape[0];
  const auto table = [&](double (*wave)(double)) {
    return ops_.table({element_count(grid), 3 * count}, [&](std::span<float> values) {
      const Tensor bands = weights_.read_floats(bands_);
      std::array<std::vector<float>, 3> axes;
      for (size_t axis = 0; axis < 3; ++axis) {
        for (int64_t index = 0; index < grid[axis]; ++index) {
          for (const double band : bands.floats())
            axes[axis].push_back(static_cast<float>(wave(coordinate(axis, index) * band)));
        }
      }
      auto out = values.begin();
      for (int64_t token = 0; token < element_count(grid); ++token) {
        const std::array position{token / grid[2] / grid[1], token / grid[2] % grid[1], token % grid[2]};
        for (size_t axis = 0; axis < 3; ++axis)
          out = std::copy_n(axes[axis].begin() + position[axis] * count, count, out);
      }
    });
  };
  return {table([](double angle) { return std::cos(angle); }), table([](double angle) { return std::sin(angle); }), 0};
}

// The result counts tokens, as [frames, rows, columns].
Shape Transformer::grid_of(const Shape& latents) const {
  return {latents[1], latents[2] / config_.patch, latents[3] / config_.patch};
}

// The result is [tokens, (copy, channel, row, column)].
Tensor Transformer::patchify(const Tensor& latents) const {
  const Shape grid = grid_of(latents.shape());
  const int64_t patch = config_.patch;
  const Tensor cut = latents.reshape({config_.channels, grid[0], grid[1], patch, grid[2], patch});
  const int64_t features = config_.channels * patch * patch;
  const Tensor once = ops_.upload(cut.permute({1, 2, 4, 0, 3, 5})).reshape({element_count(grid), 1, features});
  const Tensor copies = ops_.multiply(once.broadcast({once.size(0), config_.channel_copies, features}),
                                      ops_.constant({features}, config_.input_scale));
  return copies.reshape({once.size(0), config_.channel_copies * features});
}

// `patches` is [tokens, (row, column, channel)]. Only the first copy of the channels is used.
Tensor Transformer::unpatchify(const Tensor& patches, const Shape& latents) const {
  const Shape grid = grid_of(latents);
  ops_.multiply(patches, ops_.constant({patches.size(1)}, 1 / config_.input_scale), patches);
  const Tensor cut = patches.reshape(
      {grid[0], grid[1], grid[2], config_.patch, config_.patch, config_.channel_copies * config_.channels});
  return ops_.download(cut.slice(5, 0, config_.channels).permute({5, 0, 1, 3, 2, 4})).reshape(latents);
}

}  // namespace mutoscope::magi
