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

  // A run of latent frames at one noise level.
  struct Chunk {
    Tensor patches;
    int64_t first_frame;
    float time;                      // from 0 (noise) to 1 (clean)
    std::optional<float> step_size;  // a distilled model is told it
    bool conditional;
    Tensor text;                            // f32 [tokens, text width] on the host; absent for the null text
    std::optional<KvCache::Access> access;  // absent if it sees only itself
  };

  // What the chunks of a forward share.
  struct History {
    KvCache& cache;
    // For each layer, if there are any: these are filled with the last chunk's last queries.
    std::span<const Tensor> queries;
  };

  Transformer(const TransformerConfig& config, WeightSet& weights);

  // Those that this process holds, and so caches.
  const HeadShare& heads() const { return heads_; }

  // `latents` is f32 [channels, frames, height, width] on the host.
  Tensor patchify(const Tensor& latents) const;
  Tensor embed(const Tensor& patches) const { return patch_embedding_(patches); }
  // Predicts each chunk's velocity, on the host and in the shape `latents`. The chunks come oldest first, and each sees
  // the keys and values that the older ones have in this same forward. `progress` gets the fraction done.
  std::vector<Tensor> forward(std::span<const Chunk> chunks, const Shape& latents, const History& history,
                              const std::function<void(double)>& progress) const;

 private:
  struct Block {
    Block(const TransformerConfig& config, const Scope& scope);
    // gate * layer(x), in f32.
    Tensor feed_forward(const Tensor& x, const Tensor& gate) const;

    Linear gates;
    Attention attention;
    LearnedNorm after_attention;
    LearnedNorm before_feed_forward;
    Linear first;
    std::optional<Linear> first_gate;  // SwiGLU's other half
    Linear second;
    LearnedNorm after_feed_forward;
  };

  // A chunk on its way through the blocks.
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
