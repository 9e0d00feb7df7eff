#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "families/magi/networks/attention.h"
#include "layers/feed_forward.h"
#include "weights/blocks.h"

namespace mutoscope::magi {

class Transformer {
 public:
  using Config = TransformerConfig;

  // A chunk is a run of latent frames at one noise level.
  struct Chunk {
    Tensor patches;
    int64_t first_frame;
    float time;                      // Time runs from 0 (noise) to 1 (clean).
    std::optional<float> step_size;  // Only a distilled model takes the step size.
    bool conditional;
    // `text` is f32 [tokens, text width] on the host, or empty for the null text.
    Tensor text;
    std::optional<KvCache::Access> access;  // `access` is empty if the chunk sees only itself.
  };

  // The chunks of one forward share this state.
  struct History {
    KvCache& cache;
    // Unless `queries` is empty, it has one tensor per layer, which receives the last chunk's last queries.
    std::span<const Tensor> queries;
  };

  Transformer(const TransformerConfig& config, WeightSet& weights);

  // This process holds these heads, and so caches their keys and values.
  const HeadShare& heads() const { return heads_; }

  // `latents` is f32 [channels, frames, height, width] on the host.
  Tensor patchify(const Tensor& latents) const;
  Tensor embed(const Tensor& patches) const { return patch_embedding_(patches); }
  // The result is each chunk's velocity, on the host and in the shape `latents`. The chunks come oldest first, and each
  // sees the keys and values that the older ones have in this same forward. `progress` gets the fraction done.
  std::vector<Tensor> forward(std::span<const Chunk> chunks, const Shape& latents, const History& history,
                              const std::function<void(double)>& progress) const;

 private:
  struct Block {
    Block(const TransformerConfig& config, const Scope& scope);
    // The result is gate * layer(x), in f32.
    Tensor feed_forward(const Tensor& x, const Tensor& gate) const;

    Linear gates;
    Attention attention;
    LearnedNorm after_attention;
    LearnedNorm before_feed_forward;
    Linear first;
    std::optional<Linear> first_gate;  // With SwiGLU, this is the other half of the first layer.
    Linear second;
    LearnedNorm after_feed_forward;
  };

  // A stream is a chunk's state on its way through the blocks.
  struct Stream {
    Tensor x;          // f32 [tokens, width]
    Tensor condition;  // [1, condition width], after its SiLU
    Tensor context;    // [text tokens, context width]
    AxisTable angles;
  };

  Transformer(const TransformerConfig& config, const Scope& root);
  Stream start(const Chunk& chunk, const Shape& grid) const;
  Tensor embed_time(float time) const;
  AxisTable angles_of(const Shape& grid, int64_t first_frame) const;
  Shape grid_of(const Shape& latents) const;
  Tensor unpatchify(const Tensor& patches, const Shape& latents) const;

  TransformerConfig config_;
  WeightSet& weights_;
  Ops& ops_;
  HeadShare heads_;
  Linear patch_embedding_;
  FeedForward time_embedding_;
  Weight* null_text_;
  Linear to_condition_;
  Linear to_context_;
  Piece bands_;
  Blocks<Block> blocks_;
  LearnedNorm final_norm_;
  Linear head_;
};

}  // namespace mutoscope::magi
