#pragma once

#include <functional>

#include "families/h3/networks/layers.h"
#include "families/h3/networks/sequence.h"
#include "layers/norm.h"
#include "layers/sequence_split.h"
#include "weights/blocks.h"

namespace mutoscope::h3 {

// H3's transformer is a single stream. All modalities share each block's weights, and differ only in their modulation.
class Transformer {
 public:
  using Config = TransformerConfig;

  // Tokens are f32 [tokens, channels] on the device.
  struct Tokens {
    bool is_audio;
    Tensor values;
  };

  struct Output {
    Tensor video;
    Tensor audio;
  };

  Transformer(const TransformerConfig& config, WeightSet& weights);

  const Modulator& modulator() const { return modulator_; }
  // Qwen's states [tokens, text width] become f32 [tokens, width]. That happens once in a job, so the refiner's
  // matrices are never resident.
  Tensor refine(const Tensor& states) const;
  Tensor embed_video(const Tensor& tokens) const { return video_in_(tokens); }

  // `media` follows the refined `text` in the sequence, and ends with the noisy audio and video. The result is their
  // velocity toward the clean sample.
  Output forward(const Tensor& text, std::span<const Tokens> media, const Sequence& sequence, const Tensor& rope,
                 const Modulation& modulation, const std::function<void(double)>& progress) const;

 private:
  struct Block {
    Block(const TransformerConfig& config, const Scope& scope, const LinearOptions& options);

    LearnedNorm attention_norm;
    Attention attention;
    LearnedNorm feed_forward_norm;
    SwiGlu feed_forward;
  };

  Transformer(const TransformerConfig& config, const Scope& root);
  Tensor attend(const Block& block, Tensor x, const Sequence& sequence, const SequenceSplit& split, const Tensor& rope,
                int64_t layer) const;
  // `x` has this rank's tokens. The result has all the tokens of `run`, as f32 [tokens, channels].
  Tensor read_out(const Linear& head, int64_t channels, const Tensor& x, const SequenceSplit& split, Span run,
                  const Tensor& modulation) const;

  TransformerConfig config_;
  Ops& ops_;
  const Ranks& ranks_;
  Linear text_in_;
  std::vector<Block> refiner_;
  LearnedNorm refiner_norm_;
  Linear video_in_;
  Linear audio_in_;
  Blocks<Block> blocks_;
  LearnedNorm out_norm_;
  Linear video_out_;
  Linear audio_out_;
  Modulator modulator_;
};

}  // namespace mutoscope::h3
