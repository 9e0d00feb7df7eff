#pragma once

#include <array>
#include <optional>

#include "formats/json.h"
#include "layers/feed_forward.h"
#include "layers/norm.h"
#include "weights/blocks.h"

namespace mutoscope {

struct QwenVisionConfig {
  // A patch is this many pixels a side and this many frames deep, and a token merges this many patches a side.
  static constexpr int64_t kPatch = 16;
  static constexpr int64_t kFrames = 2;
  static constexpr int64_t kMerge = 2;
  static constexpr int64_t kTokenSide = kPatch * kMerge;

  // The config is the tower's own, or the whole model's.
  static QwenVisionConfig read(const Json& whole);

  int64_t layers;
  int64_t width;
  int64_t heads;
  int64_t hidden;
  int64_t text_width;
  int64_t learned_side;  // The position embedding is a square grid with this many patches a side.
  double theta;
  Shape deepstack_layers;
};

// A FramePair is what the tower sees at once: two frames of a video, or one image twice. Each is u8 [height, width, 3]
// on the host, and its sides are multiples of kTokenSide.
using FramePair = std::array<Tensor, QwenVisionConfig::kFrames>;

// This is the vision tower of Qwen3-VL. It runs once for a prompt, so it holds one block's weights at a time.
class QwenVision {
 public:
  using Config = QwenVisionConfig;

  static bool is_in(const Checkpoint& checkpoint);

  QwenVision(const QwenVisionConfig& config, WeightSet& weights);

  // Each pair gives f32 [levels, rows, columns, text width] on the host. Level 0 has its tokens' embeddings, and each
  // later level is what DeepStack adds after one of the language model's first layers.
  std::vector<Tensor> encode(std::span<const FramePair> pairs, const std::function<void(double)>& progress) const;

 private:
  struct Block {
    Block(const QwenVisionConfig& config, const Scope& scope);

    LearnedNorm attention_norm;
    Linear qkv;
    Linear out;
    LearnedNorm feed_forward_norm;
    FeedForward feed_forward;
  };

  // A Merger turns each square of patches into one token. DeepStack's mergers normalise a square as a whole.
  struct Merger {
    Merger(const QwenVisionConfig& config, const Scope& scope, int64_t norm_width);

    int64_t norm_width;
    LearnedNorm norm;
    Linear first;
    Linear second;
  };

  // A Stream holds one pair's patches, square by square, as f32 [patches, width].
  struct Stream {
    Tensor x;
    SplitRope rope;
    Tensor features;  // This is the pair's result.
  };

  QwenVision(const QwenVisionConfig& config, const Scope& root);
  Stream embed(const FramePair& pair) const;
  Tensor learned_positions(int64_t rows, int64_t columns) const;
  SplitRope rotations(int64_t rows, int64_t columns) const;
  void run(const Block& block, const Stream& stream) const;
  void merge(int64_t level, const Stream& stream) const;

  QwenVisionConfig config_;
  WeightSet& weights_;
  Ops& ops_;
  Linear patch_embedding_;
  Piece position_embedding_;
  Blocks<Block> blocks_;
  std::vector<Merger> mergers_;  // There is one for each level.
};

}  // namespace mutoscope
