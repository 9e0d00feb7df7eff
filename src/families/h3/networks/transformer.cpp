#include "families/h3/networks/transformer.h"

#include "layers/attention.h"

namespace mutoscope::h3 {

Transformer::Block::Block(const TransformerConfig& config, const Scope& scope, const LinearOptions& options)
    : attention_norm(LearnedNorm::rms(scope / "norm1", config.width, config.eps)),
      attention(scope / "attn", {config.width, scope.heads(config.heads), config.head_dim, config.qk_eps}, options),
      feed_forward_norm(LearnedNorm::rms(scope / "norm2", config.width, config.eps)),
      feed_forward(scope, config.width, scope.channels(config.hidden), options) {}

Transformer::Transformer(const TransformerConfig& config, WeightSet& weights) : Transformer(config, Scope(weights)) {
  weights.refuse_unclaimed([](std::string_view name) { return name == "rope.inv_freq"; });
}

Transformer::Transformer(const TransformerConfig& config, const Scope& root)
    : config_(config),
      ops_(root.ops()),
      ranks_(root.weights().ranks()),
      text_in_(root / "context_embedder", config.text_width, config.width, {.transient = true}),
      refiner_norm_(LearnedNorm::rms(root / "token_refiner.final_norm", config.width, config.final_eps)),
      video_in_(root / "proj_in", config.patch_channels(), config.width, {.keep_f32 = true}),
      audio_in_(root / "audio_proj_in", config.audio_channels, config.width, {.keep_f32 = true}),
      blocks_(root.weights(), config.layers,
              [&](int64_t i) { return Block(config, root / "transformer_blocks" / i, {.bias = false}); }),
      out_norm_(LearnedNorm::rms(root / "norm_out.norm", config.width, config.final_eps)),
      video_out_(root / "proj_out", config.width, config.patch_channels(), {.keep_f32 = true}),
      audio_out_(root / "audio_proj_out", config.width, config.audio_channels, {.keep_f32 = true}),
      modulator_(config, root.weights()) {
  for (int64_t i = 0; i < config.refiner_layers; ++i)
    refiner_.push_back({config, root / "token_refiner.refiner_blocks" / i, {.bias = false, .transient = true}});
}

Tensor Transformer::refine(const Tensor& states) const {
  const Tensor x = text_in_(states, {}, DType::f32);
  for (const Block& block : refiner_) {
    const Tensor qkv = block.attention.project(block.attention_norm(x), {}).select(1, 0);
    block.attention.add_to(x, ops_.attention(qkv[0], qkv[1], qkv[2], {attention_scale(config_.head_dim)}));
    block.feed_forward.add_to(x, block.feed_forward_norm(x));
  }
  return ops_.normalize(x, refiner_norm_.norm(), DType::f32);
}

Transformer::Output Transformer::forward(const Tensor& text, std::span<const Tokens> media, const Sequence& sequence,
                                         const Tensor& rope, const Modulation& modulation,
                                         const std::function<void(double)>& progress) const {
  const SequenceSplit split(ranks_, sequence.tokens());
  const Tensor x = ops_.empty({split.own(Span{0, sequence.tokens()}).count, config_.width}, DType::f32);
  std::vector<Span> runs{{0, text.size(0)}};
  ops_.copy(split.own_of_run(text, runs[0]), split.run_among_own(x, runs[0]));
  for (const auto& [is_audio, tokens] : media) {
    const Span run{runs.back().stop(), tokens.size(0)};
    (is_audio ? audio_in_ : video_in_).write_to(split.run_among_own(x, run), split.own_of_run(tokens, run));
    runs.push_back(run);
  }

  const std::vector<Segment> segments = split.own(sequence.segments());
  blocks_.for_each([&](const Block& block, int64_t layer) {
    const Tensor m = modulation.blocks.select(1, layer).permute({1, 0, 2});  // [6, rows, width]
    const auto modulated = [&](const LearnedNorm& norm, const Tensor& shift, const Tensor& scale) {
      return ops_.norm_modulate(x, norm.norm(), shift, scale, segments, ops_.type());
    };
    block.attention.add_to(x, attend(block, modulated(block.attention_norm, m[0], m[1]), sequence, split, rope, layer),
                           {m[2], segments});
    block.feed_forward.add_to(x, modulated(block.feed_forward_norm, m[3], m[4]), {m[5], segments});
    progress(blocks_.done_after(layer));
  });

  return {read_out(video_out_, config_.patch_channels(), x, split, runs.back(), modulation.video_out),
          read_out(audio_out_, config_.audio_channels, x, split, runs[runs.size() - 2], modulation.audio_out)};
}

Tensor Transformer::attend(const Block& block, Tensor x, const Sequence& sequence, const SequenceSplit& split,
                           const Tensor& rope, int64_t layer) const {
  const Tensor qkv = block.attention.project(x, split.own(rope, 1)).select(1, 0);
  const Tensor coarse_gate = block.attention.coarse_gate(x);
  x = {};  // Its memory serves for the result.
  return split.self_attention(ops_, qkv[0], qkv[1], qkv[2], sequence.video_grid(), layer, sequence.conditioning(),
                              coarse_gate);
}

Tensor Transformer::read_out(const Linear& head, int64_t channels, const Tensor& x, const SequenceSplit& split,
                             Span run, const Tensor& modulation) const {
  const Tensor y = ops_.empty({x.size(0), channels}, DType::f32);  // Only the run's rows are written and read.
  head.write_to(split.run_among_own(y, run), ops_.norm_modulate(split.run_among_own(x, run), out_norm_.norm(),
                                                                modulation[0], modulation[1], DType::f32));
  return split.gather(ops_, y).slice(0, run.start, run.stop());
}

}  // namespace mutoscope::h3
