#include "families/h3/files.h"
#include "families/h3/formats.h"
#include "families/h3/qkv_order.h"
#include "families/h3/recipe.h"
#include "families/h3/tensor_names.h"

namespace mutoscope {

const Family& h3_family() {  // NOLINT(misc-use-internal-linkage): the registry declares it
  static const Family family{
      .name = "MiniMax-H3",
      .title = "MiniMax-H3",
      .pipeline_classes = {"MiniMaxH3ModularPipeline", h3::kUpstreamClass},
      .settings = {"negative_prompt",
                   "steps",
                   "cfg_scale",
                   "flow_shift",
                   "audio_flow_shift",
                   "sampling_method",
                   "scheduler",
                   "eta",
                   "sigmas",
                   "init_image",
                   "end_image",
                   "fit",
                   "init_video",
                   "strength",
                   "mask",
                   "extend",
                   "window_frames",
                   "window_overlap",
                   "prompt_changes",
                   "ref_images",
                   "ref_videos",
                   "ref_video_audios",
                   "ref_audios",
                   "ref_image_size",
                   "cache_mode",
                   "cache_threshold",
                   "cache_warmup",
                   "inputs"},
      .recipe = h3::make_recipe,
      .further_parts = {{"transformer_ref", "references", true}, {"video_vae/source", "vae"}},
      .further_configs = {"audio_scheduler/scheduler_config.json", "processor/preprocessor_config.json",
                          "processor/video_preprocessor_config.json", "video_vae/config.json",
                          "audio_vae/metadata.json"},
      .licence =
          "MiniMax-H3's licence grants no rights in the EU, the UK, South Korea or the USA, to the weights or to what "
          "they make, and it limits other uses. Read it before you go on: "
          "https://huggingface.co/MiniMaxAI/MiniMax-H3/blob/main/LICENSE",
      .part_options = {{"diffusion_model", "a transformer"},
                       {"vae", "the video VAE"},
                       {"audio_vae", "the audio VAE"},
                       {"llm", "Qwen3-VL"},
                       {"llm_vision", "Qwen3-VL's vision tower"},
                       {"tokenizer", "MiniMaxAI/MiniMax-H3's"},
                       {"config"}},
      .formats = {&h3::transformer_format(), &h3::vae_format(), &h3::audio_vae_format(), &parts::qwen3_vl(),
                  &parts::qwen3_vl_vision()},
      .tensor_names = &h3::tensor_names(),
      .settle_qkv_order = h3::settle_qkv_order,
      .complete = h3::complete,
      .sizes = {{5376, "MiniMax-H3"}}};
  return family;
}

}  // namespace mutoscope
