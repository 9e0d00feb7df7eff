#pragma once

#include <array>

#include "formats/json.h"
#include "layers/feed_forward.h"
#include "layers/norm.h"
#include "weights/blocks.h"

namespace mutoscope::wan {

// From transformers' config.json, with its defaults.
struct ClipConfig {
  static ClipConfig read(const Json& config);

  int64_t tokens() const { return 1 + (side / patch) * (side / patch); }

  int64_t width;
  int64_t hidden;
  int64_t layers;
  int64_t heads;
  int64_t side;  // of the images that it takes
  int64_t patch;
  float eps;
};

// From an image of any size to what CLIP takes, as transformers' CLIPImageProcessor does it.
class ClipProcessor {
 public:
  // It stretches the image to a square, as upstream does.
  explicit ClipProcessor(int64_t side) : side_(side), width_(side), height_(side) {}
  // As a preprocessor_config.json says.
  ClipProcessor(int64_t side, const Json& config);

  // f32 [height, width, 3] in -1..1 to [side, side, 3]. `path` is for messages.
  Tensor operator()(const Tensor& image, const std::string& path) const;

 private:
  int64_t side_;
  // What the image is resized to, before its middle is cut out.
  int64_t width_;
  int64_t height_;
  bool keeps_shape_ = false;  // only its shorter side takes that size
  std::array<float, 3> mean_{0.48145466F, 0.4578275F, 0.40821073F};
  std::array<float, 3> deviation_{0.26862954F, 0.26130258F, 0.27577711F};
};

// CLIP's vision transformer, without its last layer, which Wan doesn't use. It holds one layer at a time, and is so
// small that each rank runs all of it.
class ClipEncoder {
 public:
  using Config = ClipConfig;

  ClipEncoder(const ClipConfig& config, WeightSet& weights);

  // From the processor's images to f32 [images * tokens, width], both on the host.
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
