#include "families/wan/expert_names.h"
#include "families/wan/files.h"
#include "families/wan/formats.h"
#include "families/wan/recipe.h"
#include "families/wan/tensor_names.h"

namespace mutoscope {

const Family& wan_family() {  // NOLINT(misc-use-internal-linkage): the registry declares it
  static const Family family{
      .name = "Wan",
      .title = "Wan",
      .pipeline_classes = {"WanPipeline", "WanImageToVideoPipeline", "WanVACEPipeline"},
      .settings = {"negative_prompt",
                   "steps",
                   "cfg_scale",
                   "flow_shift",
                   "sampling_method",
                   "scheduler",
                   "eta",
                   "sigmas",
                   "high_noise_steps",
                   "moe_boundary",
                   "high_noise_cfg_scale",
                   "init_image",
                   "end_image",
                   "fit",
                   "control_video",
                   "mask",
                   "init_video",
                   "strength",
                   "audio",
                   "extend",
                   "window_frames",
                   "window_overlap",
                   "ref_images",
                   "vace_strength",
                   "causal",
                   "chunk_frames",
                   "kv_window",
                   "kv_sink",
                   "kv_positions",
                   "prompt_changes",
                   "cache_mode",
                   "cache_threshold",
                   "cache_warmup",
                   "inputs"},
      .recipe = wan::make_recipe,
      .part_options = {{"diffusion_model", "a transformer"},
                       {"high_noise_diffusion_model", "the high-noise expert of A14B"},
                       {"vae", "the video VAE"},
                       {"t5xxl", "umT5"},
                       {"tokenizer", "google/umt5-xxl's"},
                       {"clip_vision", "the image encoder of CLIP ViT-H"},
                       {"config"}},
      .formats = {&wan::transformer_format(), &wan::vae_format(), &parts::t5(), &wan::clip_format()},
      .other_networks = {{"vace_patch_embedding.weight", "a VACE module without the Wan model that it adds to", "",
                          "vace_blocks"}},
      .tensor_names = &wan::tensor_names(),
      .upstream_layout = {{".", "transformer"},
                          {"low_noise_model", "transformer"},
                          {"high_noise_model", "high_noise"},
                          {"models_t5_umt5-xxl-enc-bf16.pth", "text_encoder"},
                          {"google/umt5-xxl", "tokenizer"},
                          {"models_clip_open-clip-xlm-roberta-large-vit-huge-14.pth", "image_encoder"},
                          {"Wan2.1_VAE.pth", "vae"},
                          {"Wan2.2_VAE.pth", "vae"}},
      .expert_named_in = wan::expert_named_in,
      .upstream_weights = wan::upstream_weights,
      .find_upstream_model = wan::find_upstream_model,
      .could_replace = wan::could_replace,
      .check_part =
          [](const parts::Component& given) {
            if (given.format == &parts::t5()) parts::check_kind_of_t5(given.weights, true, "umT5-XXL for Wan");
          },
      .complete = wan::complete,
      .sizes = {{1536, "Wan 2.1 VACE 1.3B", "vace_blocks"},
                {1536, "Wan 2.1 1.3B"},
                {3072, "Wan 2.2 5B"},
                {5120, "Wan VACE 14B", "vace_blocks", true},
                {5120, "Wan 2.1 I2V 14B", "k_img", true},
                {5120, "Wan 2.1 I2V 14B", "add_k_proj", true},
                {5120, "Wan 14B", "", true}}};
  return family;
}

}  // namespace mutoscope
