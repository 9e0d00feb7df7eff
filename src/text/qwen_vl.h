#pragma once

#include <array>

#include "text/decoder.h"

namespace mutoscope {

struct QwenVlConfig {
  // The config is the language model's own, or the whole model's.
  static QwenVlConfig read(const Json& whole);

  DecoderConfig decoder;
  std::array<int64_t, 3> rope_sections;  // This many of a head's pairs turn with time, the row and the column.
};

// A VisionBlock stands in for the tokens from `first_token` on. Its features are QwenVision's.
struct VisionBlock {
  int64_t first_token;
  Tensor features;  // [levels, rows, columns, width]
};

// This is the language model of Qwen3-VL as a text encoder. It stops after its config's layers, with no final norm, and
// holds one layer's weights at a time.
class QwenVl {
 public:
  QwenVl(const QwenVlConfig& config, WeightSet& weights);

  // The result is the residual stream, as f32 [tokens, width] on the host. The blocks are in the order of their tokens.
  Tensor encode(const TokenIds& ids, std::span<const VisionBlock> blocks,
                const std::function<void(double)>& progress) const;

 private:
  QwenVlConfig config_;
  Ops& ops_;
  Decoder decoder_;
};

}  // namespace mutoscope
