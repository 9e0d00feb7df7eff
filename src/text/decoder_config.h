#pragma once

#include <set>
#include <vector>

#include "formats/json.h"
#include "layers/experts.h"

namespace mutoscope {

struct DecoderConfig {
  // How one layer sees positions.
  struct View {
    double theta;
    double stretch;  // positions are divided by it
    int64_t window;  // of keys, counting the query's own

    auto operator<=>(const View&) const = default;
  };

  // Gemma 3's, from the config of the text model or of the whole one.
  static DecoderConfig read(const Json& whole);
  // Qwen3's or Qwen3-MoE's.
  static DecoderConfig read_qwen(const Json& config);
  // The same with no check of the model's type, for a Qwen3 inside a larger model.
  static DecoderConfig read_dense_qwen(const Json& config, int64_t usual_head_dim = 128);

  int64_t vocabulary;
  int64_t width;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t hidden;
  float eps;
  float embedding_scale;
  float attention_scale;
  Activation activation;
  // Gemma stores its gains less one, and normalises each branch's result too.
  bool is_gemma;
  std::vector<View> layers;
  ExpertsShape experts;
  std::set<int64_t> layers_with_experts;
  // A text encoder's outliers don't survive 8 bits, and it runs too briefly to gain from them.
  bool is_text_encoder = false;
  bool has_final_norm = true;
};

}  // namespace mutoscope
