#include "families/wan/networks/transformer.h"

#include <algorithm>
#include <cmath>

#include "layers/timestep.h"

namespace mutoscope::wan {
namespace {

constexpr double kLongestPeriod = 10000;
constexpr float kImageEps = 1e-5F;

// The result is [positions, channels / 2, 2], where the last axis holds the cosine and the sine.
std::vector<float> axis_rotations(Span positions, int64_t channels) {
  std::vector<float> table;
  for (int64_t position = positions.start; position < positions.start + positions.count; ++position) {
    for (int64_t channel = 0; channel < channels; channel += 2) {
      const double angle = static_cast<double>(position) /
                           std::pow(kLongestPeriod, static_cast<double>(channel) / static_cast<double>(channels));
      table.push_back(static_cast<float>(std::cos(angle)));
      table.push_back(static_cast<float>(std::sin(angle)));
    }
  }
  return table;
}

}  // namespace

Transformer::ImageEmbedder::ImageEmbedder(const TransformerConfig& config, const Scope& scope)
    : norm1(LearnedNorm::layer(scope / "norm1", config.image_width, kImageEps)),
      feed_forward{Linear(scope / "ff.net.0.proj", config.image_width, config.image_width), Activation::gelu_erf,
                   Linear(scope / "ff.net.2", config.image_width, config.width())},
      norm2(LearnedNorm::layer(scope / "norm2", config.width(), kImageEps)) {
  if (const int64_t count = config.image_positions; count > 0)
    positions = &(scope / "pos_embed").plain({1, count, config.image_width}, {count, config.image_width});
}

Transformer::Block::Block(const TransformerConfig& config, const Scope& scope)
    : modulation(&(scope / "scale_shift_table").plain({1, 6, config.width()}, {6, config.width()})),
      self_attention(scope / "attn1", {config.heads, config.head_dim, config.eps}),
      cross_attention(scope / "attn2", {config.heads, config.head_dim, config.eps}),
      feed_forward(scope / "ffn", config.width(), config.hidden) {
  if (config.cross_attention_norm) cross_norm = LearnedNorm::layer(scope / "norm2", config.width(), config.eps);
  if (config.image_width == 0) return;
  const Share channels = scope.heads(config.heads).times(config.head_dim);
  image = {Linear(std::vector{scope / "attn2.add_k_proj", scope / "attn2.add_v_proj"}, config.width(), channels),
           NormAcrossHeads(scope / "attn2.norm_added_k", channels, config.eps)};
}

// Each VACE block runs right after the main block that takes its hint, so no hint has to be kept.
Transformer::Block Transformer::block_at(const TransformerConfig& config, const Scope& root, int64_t turn) {
  int64_t k = 0;  // This many VACE blocks run before this turn.
  const auto turn_of_next = [&] {
    return k < std::ssize(config.vace_layers) ? config.vace_layers[k] + k + 1 : INT64_MAX;
  };
  while (turn_of_next() < turn) ++k;
  if (turn_of_next() != turn) return {config, root / "blocks" / (turn - k)};
  const Scope scope = root / "vace_blocks" / k;
  Block block(config, scope);
  // This layer reads the residual stream with no norm, and 8 bits would lose too much beside its outliers.
  block.hint = Linear(scope / "proj_out", config.width(), config.width(), {.sensitive = true});
  return block;
}

Transformer::Transformer(const TransformerConfig& config, WeightSet& weights)
    : config_(config),
      ops_(weights.ops()),
      ranks_(weights.ranks()),
      heads_(Scope(weights).heads(config.heads)),
      patch_embedding_(Scope(weights) / "patch_embedding", config.input_channels, config.width(),
                       {.keep_f32 = true, .kernel = config.patch}),
      time_embedding_(embedder(Scope(weights) / "condition_embedder.time_embedder", config.time_frequencies,
                               config.width(), Activation::silu, {.keep_f32 = true})),
      time_projection_(Scope(weights) / "condition_embedder.time_proj", config.width(), 6 * config.width(),
                       {.keep_f32 = true}),
      text_embedding_(embedder(Scope(weights) / "condition_embedder.text_embedder", config.text_width, config.width(),
                               Activation::gelu_tanh, {})),
      blocks_(weights, config.layers + std::ssize(config.vace_layers),
              [&](int64_t turn) { return block_at(config, Scope(weights), turn); }),
      head_modulation_(&(Scope(weights) / "scale_shift_table").plain({1, 2, config.width()}, {2, config.width()})),
      head_(Scope(weights) / "proj_out", config.width(), element_count(config.patch) * config.channels,
            {.keep_f32 = true}) {
  if (config.image_width > 0) image_embedding_.emplace(config, Scope(weights) / "condition_embedder.image_embedder");
  if (config.is_vace()) {
    control_embedding_ = {Linear(Scope(weights) / "vace_patch_embedding", config.control_channels, config.width(),
                                 {.keep_f32 = true, .kernel = config.patch}),
                          Linear(Scope(weights) / "vace_blocks.0.proj_in", config.width(), config.width())};
  }
  // Early conversions to diffusers left this unused gain in.
  weights.refuse_unclaimed([](std::string_view name) { return name.ends_with(".norm_added_q.weight"); });
}

std::vector<Tensor> Transformer::forward(const Step& step, std::span<const Text> texts, const Tensor& positions,
                                         const std::function<void(double)>& progress, const History* history) const {
  const Tensor rope = step.split.own(positions, 1);
  std::vector<Tensor> streams{embed(step.patches)};  // Each pass has one, as f32 [tokens, width].
  std::vector<Tensor> controls;                      // VACE's blocks work on these, which are like `streams`.
  if (control_embedding_) {
    const auto& [patch_embedding, proj_in] = *control_embedding_;
    controls.push_back(
        proj_in(patch_embedding(step.split.own(step.guide.patches)), {.residual = streams[0]}, DType::f32));
  }
  blocks_.for_each([&](const Block& block, int64_t turn) {
    run_block(block, turn, block.hint ? controls : streams, step, texts, rope, history);
    for (size_t pass = 0; block.hint && pass < texts.size(); ++pass)
      block.hint->add_to(streams[pass], controls[pass], step.guide.strength);
    progress(blocks_.done_after(turn));
  });

  const Tensor m = head_modulation_->tensor();
  const Tensor shift = ops_.add(step.time, m[0]);
  const Tensor scale = ops_.add(step.time, m[1]);
  for (Tensor& x : streams) x = step.split.gather(ops_, head_(modulate(x, shift, scale, step, DType::f32)));
  return streams;
}

void Transformer::run_block(const Block& block, int64_t turn, std::vector<Tensor>& streams, const Step& step,
                            std::span<const Text> texts, const Tensor& rope, const History* history) const {
  // `m` holds shift, scale and gate for self-attention and then the feed-forward, each with a row per timestep.
  const Tensor m = ops_.add(step.time_rows, block.modulation->tensor()).permute({1, 0, 2});
  const auto recall = [&](const KeysAndValues& own) {
    return history == nullptr ? own : history->cache.exchange(turn, history->access, own);
  };
  for (const Tensor& x : streams) {
    block.self_attention.add_to(x, modulate(x, m[0], m[1], step, ops_.type()), step.split, step.grid, turn, rope, m[2],
                                step.segments, recall);
  }
  // The passes are the same until their first cross-attention.
  while (streams.size() < texts.size()) streams.push_back(ops_.contiguous(streams[0], DType::f32));
  for (size_t pass = 0; pass < texts.size(); ++pass) {
    const Tensor& x = streams[pass];
    const Text& text = texts[pass];
    block.cross_attention.add_to(x, block.cross_norm ? (*block.cross_norm)(x) : x, text.blocks[turn], text.key_bias,
                                 block.image ? text.image.at(turn) : KeysAndValues());
    const Tensor h = modulate(x, m[3], m[4], step, ops_.type());
    for (const auto& [start, stop, row] : step.segments)
      block.feed_forward.add_to(x.slice(0, start, stop), h.slice(0, start, stop), m[5][row]);
  }
}

KvCache Transformer::make_cache(int64_t slots) const {
  return {ops_, {config_.layers, ranks_.sequence_share(heads_.count).count, config_.head_dim, slots, slots}};
}

Transformer::Step Transformer::prepare_step(const Tensor& latents, float timestep, int64_t clean_frames) const {
  const Tensor patches = patchify(latents);
  const int64_t clean = patches.size(0) / latents.size(1) * clean_frames;
  std::vector<Segment> segments;
  if (clean > 0) segments.push_back({0, clean, 0});
  if (clean < patches.size(0)) segments.push_back({clean, patches.size(0), std::ssize(segments)});
  const Tensor waves = ops_.empty({std::ssize(segments), 1, config_.time_frequencies}, DType::f32);
  for (const Segment& segment : segments)
    ops_.copy(sinusoid(ops_, segment.start < clean ? 0 : timestep, config_.time_frequencies), waves[segment.row]);
  const Tensor time = time_embedding_(waves.flatten(0));
  const Tensor time_rows = time_projection_(ops_.activate(time, Activation::silu));
  const SequenceSplit split(ranks_, patches.size(0));
  return {grid_of(latents.shape()), split, split.own(patches),
          split.own(segments),      time,  time_rows.unflatten(1, {6, config_.width()})};
}

// All padding rows give the same key and value, so a few rows replace them exactly, each biased by the log of how many
// rows it stands for. The kept rows round the key count up to a multiple of 8, which tensor cores need.
Transformer::Text Transformer::prepare_text(const Tensor& embeddings, int64_t padding) const {
  const int64_t tokens = embeddings.size(0);
  const int64_t kept = std::min(padding, round_up(tokens + 1, 8) - tokens);
  const int64_t rows = tokens + kept;
  const Tensor context = text_embedding_(ops_.table({rows, config_.text_width}, [&](std::span<float> values) {
    std::fill(std::ranges::copy(embeddings.floats(), values.begin()).out, values.end(), 0.0F);
  }));
  Text text;
  if (kept < padding) {
    text.key_bias = ops_.table({rows}, [&](std::span<float> bias) {
      std::ranges::fill(bias.first(tokens), 0.0F);
      std::ranges::fill(bias.last(kept), std::log(static_cast<float>(padding) / static_cast<float>(kept)));
    });
  }
  blocks_.for_each([&](const Block& block, int64_t) { text.blocks.push_back(block.cross_attention.project(context)); });
  return text;
}

std::vector<KeysAndValues> Transformer::prepare_image(const Tensor& features) const {
  const ImageEmbedder& embedder = image_embedding_.value();
  const Tensor x = ops_.upload(features);
  if (embedder.positions != nullptr) ops_.add(x, embedder.positions->tensor(), x);
  const Tensor context = embedder.norm2(embedder.feed_forward(embedder.norm1(x)));
  std::vector<KeysAndValues> image;
  blocks_.for_each([&](const Block& block, int64_t) {
    const Tensor kv = split_heads(block.image->to_kv(context), heads_.count, config_.head_dim);
    block.image->k_norm(kv[0]);
    image.push_back({kv[0], kv[1]});
  });
  return image;
}

Transformer::Guide Transformer::prepare_guide(const Tensor& control, float strength) const {
  return {patchify(control), ops_.constant({config_.width()}, strength)};
}

Tensor Transformer::prepare_positions(const Shape& latents, int64_t first_frame) const {
  const Shape grid = grid_of(latents);
  const std::array channels = rotary_channels();
  return ops_.table({1, element_count(grid), 1, config_.head_dim / 2, 2}, [&](std::span<float> table) {
    std::array<std::vector<float>, 3> axes;
    for (size_t axis = 0; axis < 3; ++axis)
      axes[axis] = axis_rotations({axis == 0 ? first_frame : 0, grid[axis]}, channels[axis]);
    auto out = table.begin();
    for (int64_t token = 0; token < element_count(grid); ++token) {
      const std::array position{token / grid[2] / grid[1], token / grid[2] % grid[1], token % grid[2]};
      for (size_t axis = 0; axis < 3; ++axis) {
        out = std::copy_n(axes[axis].begin() + position[axis] * channels[axis], channels[axis], out);
      }
    }
  });
}

// Each pair of channels is passed to split_rope as a head of its own.
void Transformer::move_in_time(const Tensor& keys, int64_t frames) const {
  const int64_t pairs = rotary_channels()[0] / 2;
  const Tensor turns = ops_.table({2, 1, pairs}, [&](std::span<float> table) {
    const std::vector<float> rotations = axis_rotations({frames, 1}, 2 * pairs);
    for (int64_t i = 0; i < 2 * pairs; ++i) table[i % 2 * pairs + i / 2] = rotations[i];
  });
  ops_.split_rope(keys.slice(2, 0, 2 * pairs).unflatten(2, {pairs, 2}),
                  {.tables = {{turns[0], turns[1], 1}}, .grid = {keys.size(1), 1}});
}

// A head's channels are shared among time, rows and columns, with any that are left over going to time.
std::array<int64_t, 3> Transformer::rotary_channels() const {
  const int64_t space = 2 * (config_.head_dim / 6);
  return {config_.head_dim - 2 * space, space, space};
}

// The result is the token grid: [frames, rows, columns].
Shape Transformer::grid_of(const Shape& latents) const {
  return {latents[1], latents[2] / config_.patch[1], latents[3] / config_.patch[2]};
}

// The result is [tokens, (channel, row, column)].
Tensor Transformer::patchify(const Tensor& latents) const {
  const Shape grid = grid_of(latents.shape());
  const Tensor cut = latents.reshape({latents.size(0), grid[0], grid[1], config_.patch[1], grid[2], config_.patch[2]});
  return ops_.upload(cut.permute({1, 2, 4, 0, 3, 5}))
      .reshape({element_count(grid), latents.size(0) * element_count(config_.patch)});
}

// `patches` is [tokens, (row, column, channel)].
Tensor Transformer::unpatchify(const Tensor& patches, const Shape& latents) const {
  const Shape grid = grid_of(latents);
  const Tensor cut = patches.reshape({grid[0], grid[1], grid[2], config_.patch[1], config_.patch[2], config_.channels});
  return ops_.download(cut.permute({5, 0, 1, 3, 2, 4})).reshape(latents);
}

Tensor Transformer::modulate(const Tensor& x, const Tensor& shift, const Tensor& scale, const Step& step,
                             DType dtype) const {
  return ops_.norm_modulate(x, {Norm::Kind::layer, config_.eps}, shift, scale, step.segments, dtype);
}

}  // namespace mutoscope::wan
