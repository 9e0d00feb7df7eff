#pragma once

#include <array>

#include "formats/json.h"
#include "layers/feed_forward.h"
#include "layers/norm.h"
#include "weights/blocks.h"

namespace mutoscope::wan {

// ClipConfig is read from transformers' config.json, with transformers' defaults for missing keys.
struct ClipConfig {
  static ClipConfig read(const Json& config);

  int64_t tokens() const { return 1 + (side / patch) * (side / patch); }

  int64_t width;
  int64_t hidden;
  int64_t layers;
  int64_t heads;
  int64_t side;  // Input images are squares with this side.
  int64_t patch;
  float eps;
};

// A ClipProcessor turns an image of any size into CLIP's input, as transformers' CLIPImageProcessor does.
class ClipProcessor {
 public:
  // Without a config, the image is stretched to a square, as upstream does.
  explicit ClipProcessor(int64_t side) : side_(side), width_(side), height_(side) {}
  // `config` is the contents of a preprocessor_config.json.
  ClipProcessor(int64_t side, const Json& config);

  // `image` is f32 [height, width, 3] in -1..1, and the result is [side, side, 3]. `path` is for error messages.
  Tensor operator()(const Tensor& image, const std::string& path) const;

 private:
  int64_t side_;
  // The image is resized to this size before its centre is cropped.
  int64_t width_;
  int64_t height_;
  bool keeps_shape_ = false;  // If true, only the shorter side takes that size, and the aspect ratio is kept.
  std::array<float, 3> mean_{0.48145466F, 0.4578275F, 0.40821073F};
  std::array<float, 3> deviation_{0.26862954F, 0.26130258F, 0.27577711F};
};

// ClipEncoder is CLIP's vision transformer without its last layer, which Wan doesn't use. It holds one layer's weights
// at a time, and is so small that each rank runs all of it.
class ClipEncoder {
 public:
  using Config = ClipConfig;

  ClipEncoder(const ClipConfig& config, WeightSet& weights);

  // `images` come from ClipProcessor, and the result is f32 [images * tokens, width]. Both are on the host.
  Tensor encode(const std::vector<Tensor>& images) const;

 private:
  struct Block {
    Block(const ClipConfig& config, const Scope& scope);

    LearnedNorm attention_norm;
    Linear qkv;
    Linear out;
    LearnedNorm feed_forward_norm;
    FeedForward feed_forward;
  };

  ClipEncoder(const ClipConfig& config, const Scope& root);
  Tensor embed(const Tensor& image) const;

  ClipConfig config_;
  Ops& ops_;
  Weight* class_embedding_;
  Linear patch_embedding_;
  Weight* position_embedding_;
  LearnedNorm first_norm_;
  Blocks<Block> blocks_;
};

}  // namespace mutoscope::wan
