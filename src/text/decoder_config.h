#pragma once

#include <set>
#include <vector>

#include "formats/json.h"
#include "layers/experts.h"

namespace mutoscope {

struct DecoderConfig {
  // A View says how one layer attends.
  struct View {
    double theta;
    double stretch;  // positions are divided by it
    int64_t window;  // of keys, counting the query's own
    int64_t kv_heads;
    int64_t head_dim;
    int64_t rotated_pairs;         // A head's later pairs of channels are not rotated.
    bool values_are_keys = false;  // The layer has no v_proj, and takes k_proj's output instead.

    auto operator<=>(const View&) const = default;
  };

  enum class Design : uint8_t {
    qwen,
    gemma3,  // Gemma normalises each branch's result too. Gemma 3 stores its gains less one.
    gemma4,  // Gemma 4 also normalises the values, and scales each layer's output.
  };

  // Gemma 3's or Gemma 4's, from the config of the text model or of the whole one.
  static DecoderConfig read(const Json& whole);
  // Qwen3's or Qwen3-MoE's.
  static DecoderConfig read_qwen(const Json& config);
  // The same with no check of the model's type, for a Qwen3 inside a larger model.
  static DecoderConfig read_dense_qwen(const Json& config, int64_t usual_head_dim = 128);

  int64_t vocabulary;
  int64_t width;
  int64_t heads;
  // A layer's View may have other values than these two.
  int64_t kv_heads;
  int64_t head_dim;
  int64_t hidden;
  float eps;
  float embedding_scale;
  float attention_scale;
  Activation activation;
  Design design;
  std::vector<View> layers;
  ExpertsShape experts;
  std::set<int64_t> layers_with_experts;
  // A text encoder's outliers don't survive 8 bits, and it runs too briefly to gain from them.
  bool is_text_encoder = false;
  bool has_final_norm = true;
};

}  // namespace mutoscope
