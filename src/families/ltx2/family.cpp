#include "families/ltx2/diffusion_format.h"
#include "families/ltx2/files.h"
#include "families/ltx2/formats.h"
#include "families/ltx2/recipe.h"
#include "families/ltx2/tensor_names.h"
#include "families/ltx2/versions.h"

namespace mutoscope {

const Family& ltx2_family() {  // NOLINT(misc-use-internal-linkage): the registry declares it
  static const Family family{
      .name = "LTX",
      .title = "LTX",
      .pipeline_classes = {"LTX2Pipeline"},
      .settings = {"negative_prompt",
                   "steps",
                   "cfg_scale",
                   "flow_shift",
                   "sampling_method",
                   "scheduler",
                   "eta",
                   "sigmas",
                   "audio_cfg_scale",
                   "stg_scale",
                   "stg_blocks",
                   "modality_scale",
                   "guidance_rescale",
                   "upsampler",
                   "stage_two_sigmas",
                   "init_image",
                   "end_image",
                   "fit",
                   "image_crf",
                   "keyframes",
                   "init_video",
                   "strength",
                   "mask",
                   "extend",
                   "window_frames",
                   "window_overlap",
                   "prompt_changes",
                   "audio",
                   "ref_videos",
                   "ref_video_strengths",
                   "cache_mode",
                   "cache_threshold",
                   "cache_warmup",
                   "inputs"},
      .recipe = ltx2::make_recipe,
      .further_parts = {{"duration_head", "duration_head"}},
      .part_options = {{"diffusion_model", "a transformer"},
                       {"vae", "the video VAE"},
                       {"audio_vae", "the audio VAE and the vocoder"},
                       {"llm", "Gemma"},
                       {"tokenizer", "Gemma's"},
                       {"embeddings_connectors", "the text projection or the connectors"},
                       {"duration_head", "a duration head"},
                       {"config"}},
      .formats = {&ltx2::transformer_format(), &ltx2::connectors_format(), &ltx2::projection_format(),
                  &ltx2::vae_format(), &ltx2::diffusion_decoder_format(), &ltx2::audio_vae_format(),
                  &ltx2::vocoder_format(), &ltx2::duration_head_format(), &parts::gemma()},
      .other_networks = {{"initial_conv.weight", "LTX's latent upsampler", "--upsampler"},
                         {"patchify_proj.weight", "a transformer of LTX-Video, which came before LTX-2"}},
      .tensor_names = &ltx2::tensor_names(),
      .check_part = [](const parts::Component& given) { ltx2::refuse_later_ltx(given.weights); },
      .complete = ltx2::complete,
      .sizes = {{4096, "LTX-2 22B", "to_gate_logits"},
                {4096, "LTX-2", "audio"},
                {4096, "LTX-2 or LTX-Video 13B"},
                {2048, "LTX-2", "audio"}}};
  return family;
}

}  // namespace mutoscope
