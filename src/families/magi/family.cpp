#include "families/magi/files.h"
#include "families/magi/recipe.h"

namespace mutoscope {

const Family& magi_family() {  // NOLINT(misc-use-internal-linkage): the registry declares it
  static const Family family{
      .name = "MAGI-1",
      .title = "MAGI-1",
      .settings = {"negative_prompt", "steps", "cfg_scale", "flow_shift", "sampling_method", "init_image",
                   "prefix_video", "extend", "audio", "fit", "chunk_frames", "prompt_changes", "cache_mode",
                   "cache_threshold", "cache_warmup", "kv_budget", "kv_queries", "inputs"},
      .recipe = magi::make_recipe,
      .part_options = {{"diffusion_model"}, {"vae"}, {"t5xxl", "T5"}, {"tokenizer"}, {"special_tokens"}, {"config"}},
      .formats = {&parts::t5()},
      .other_networks = {{"videodit_blocks.final_layernorm.weight", "a MAGI-1 transformer", "-m as its folder",
                          "videodit_blocks.layers"},
                         {"decoder.cls_token", "MAGI-1's VAE", "--vae as its folder"}},
      .upstream_layout = {{"inference_weight", "transformer", true},
                          {"inference_weight.distill", "transformer", true},
                          {"inference_weight.fp8", "transformer", true},
                          {"inference_weight.fp8.distill", "transformer", true},
                          {"t5", "text_encoder"},
                          {"t5", "tokenizer"},
                          {"vae", "vae"},
                          {"../../t5/t5-v1_1-xxl", "text_encoder"},
                          {"../../t5/t5-v1_1-xxl", "tokenizer"},
                          {"../../vae", "vae"}},
      .upstream_weights = magi::upstream_weights,
      .find_upstream_model = magi::find_upstream_model,
      .check_part =
          [](const parts::Component& t5) { parts::check_kind_of_t5(t5.weights, false, "T5-XXL 1.1 for MAGI-1"); },
      .sizes = {{3072, "MAGI-1 4.5B"}, {6144, "MAGI-1 24B"}}};
  return family;
}

}  // namespace mutoscope
