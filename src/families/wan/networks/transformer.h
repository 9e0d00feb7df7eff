#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "families/wan/networks/config.h"
#include "layers/attention.h"
#include "layers/feed_forward.h"
#include "layers/norm.h"
#include "weights/blocks.h"

namespace mutoscope::wan {

class Transformer {
 public:
  using Config = TransformerConfig;

  // Text holds a prompt's cross-attention keys and values, which every step reuses.
  struct Text {
    std::vector<KeysAndValues> blocks;
    Tensor key_bias;
    std::vector<KeysAndValues> image;  // prepare_image makes these, if the model takes CLIP's features.
  };

  // A Guide holds VACE's control on the device, which every step reuses.
  struct Guide {
    Tensor patches;   // [tokens, control channels * patch]
    Tensor strength;  // [width]
  };

  // A Step holds the inputs that all passes of one step share.
  struct Step {
    Shape grid;                     // The tokens form a grid of [frames, rows, columns].
    SequenceSplit split;            // `patches` and `segments` have only this rank's tokens.
    Tensor patches;                 // [tokens, input channels * patch]
    std::vector<Segment> segments;  // Each segment is the run of tokens at one timestep.
    Tensor time;                    // [timesteps, width]
    Tensor time_rows;               // [timesteps, 6, width]
    Guide guide;                    // The caller sets this for VACE.
  };

  // History holds the earlier frames that a causal run's chunk attends to.
  struct History {
    KvCache& cache;
    KvCache::Access access;
  };

  Transformer(const TransformerConfig& config, WeightSet& weights);

  const TransformerConfig& config() const { return config_; }

  // `embeddings` is f32 [tokens, text width] on the host. It is treated as if `padding` rows of zeros followed it.
  Text prepare_text(const Tensor& embeddings, int64_t padding) const;
  // `features` is CLIP's output, f32 [tokens, image width] on the host.
  std::vector<KeysAndValues> prepare_image(const Tensor& features) const;
  // `control` is f32 [control channels, frames, height, width] on the host, on the grid of the latents.
  Guide prepare_guide(const Tensor& control, float strength) const;
  // The result is the rotary (RoPE) table for latents of this shape.
  Tensor prepare_positions(const Shape& latents, int64_t first_frame = 0) const;
  KvCache make_cache(int64_t slots) const;
  // Rotates cached keys [tokens, heads, dim] to where they would be this many frames later.
  void move_in_time(const Tensor& keys, int64_t frames) const;
  // `latents` is f32 [input channels, frames, height, width] on the host. Its first `clean_frames` have the timestep 0.
  Step prepare_step(const Tensor& latents, float timestep, int64_t clean_frames = 0) const;
  // Predicts the flow's velocity for each text, as patches on the device. The passes go through a block together, so a
  // streamed block loads once. `progress` gets the fraction done. A `history` serves only one text.
  std::vector<Tensor> forward(const Step& step, std::span<const Text> texts, const Tensor& positions,
                              const std::function<void(double)>& progress, const History* history = nullptr) const;
  Tensor patchify(const Tensor& latents) const;
  Tensor embed(const Tensor& patches) const { return patch_embedding_(patches); }
  // Brings a prediction to the host, in the latents' shape.
  Tensor unpatchify(const Tensor& patches, const Shape& latents) const;

 private:
  struct ImageEmbedder {
    ImageEmbedder(const TransformerConfig& config, const Scope& scope);

    Weight* positions = nullptr;
    LearnedNorm norm1;
    FeedForward feed_forward;
    LearnedNorm norm2;
  };

  struct ImageProjection {
    Linear to_kv;
    NormAcrossHeads k_norm;
  };

  struct ControlEmbedder {
    Linear patch_embedding;
    Linear proj_in;
  };

  struct Block {
    Block(const TransformerConfig& config, const Scope& scope);

    Weight* modulation;
    SelfAttention self_attention;
    std::optional<LearnedNorm> cross_norm;
    CrossAttention cross_attention;
    std::optional<ImageProjection> image;
    FeedForward feed_forward;
    std::optional<Linear> hint;  // Only a VACE block has this layer, through which it adds to the main stream.
  };

  static Block block_at(const TransformerConfig& config, const Scope& root, int64_t turn);
  void run_block(const Block& block, int64_t turn, std::vector<Tensor>& streams, const Step& step,
                 std::span<const Text> texts, const Tensor& rope, const History* history) const;
  std::array<int64_t, 3> rotary_channels() const;
  Shape grid_of(const Shape& latents) const;
  Tensor modulate(const Tensor& x, const Tensor& shift, const Tensor& scale, const Step& step, DType dtype) const;

  TransformerConfig config_;
  Ops& ops_;
  const Ranks& ranks_;
  Share heads_;
  Linear patch_embedding_;
  FeedForward time_embedding_;
  Linear time_projection_;
  FeedForward text_embedding_;
  std::optional<ImageEmbedder> image_embedding_;
  std::optional<ControlEmbedder> control_embedding_;
  Blocks<Block> blocks_;  // VACE's blocks lie among the others, in the order in which they all run.
  Weight* head_modulation_;
  Linear head_;
};

}  // namespace mutoscope::wan
