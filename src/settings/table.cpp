#include "settings/table.h"

#include <algorithm>
#include <stdexcept>
#include "sampling/samplers.h"
#include "sampling/schedule.h"

namespace mutoscope {
namespace {

// Make builds a row, and its chained methods add the fields that only some rows have.
template <typename Owner>
struct Make : Row<Owner> {
  template <typename Value>
  Make(SettingType type, Value Owner::* field, std::string_view name, std::string_view flags, SettingGroup group,
       std::string_view help)
      : Row<Owner>{field, type, name, flags, group, help} {}

  Make& from(double least, double most) { return set(this->range, std::pair(least, most)); }
  Make& one_of(std::vector<Choice> choices) { return set(this->choices, std::move(choices)); }
  Make& shown_as(std::string_view name) { return set(this->value_name, name); }
  Make& or_minus_one() { return set(this->minus_one_is_default, true); }
  Make& for_every_model() { return set(this->is_for_every_model, true); }
  Make& runs(std::vector<std::string_view> parts) { return set(this->parts, std::move(parts)); }
  Make& replaces(std::string_view part) { return set(this->part, part); }
  Make& adds(Lora lora) { return set(this->lora, std::move(lora)).for_every_model(); }

 private:
  template <typename Member, typename Value>
  Make& set(Member& member, Value value) {
    member = std::move(value);
    return *this;
  }
};

template <typename Owner, typename Value>
Make(SettingType, Value Owner::*, std::string_view, std::string_view, SettingGroup, std::string_view) -> Make<Owner>;

std::vector<Choice> sampler_choices() {
  std::vector<Choice> choices;
  for (const Sampler& sampler : samplers()) choices.push_back({sampler.name, sampler.comfy_name});
  return choices;
}

std::vector<Choice> scheduler_choices() {
  std::vector<Choice> choices;
  for (const Scheduler& scheduler : schedulers()) choices.push_back({scheduler.name});
  return choices;
}

// clang-format off
std::vector<Setting> make_settings() {
  using enum SettingGroup;
  using enum SettingType;
  using R = Request;
  constexpr double kHuge = 1e30;
  return {
      Make(value, &R::prompt, "prompt", "-p,--prompt", video, "what to show").for_every_model(),
      Make(value, &R::negative_prompt, "negative_prompt", "-n,--negative-prompt", video,
           "what to steer away from, in place of the model's own; \"\" for none"),
      Make(value, &R::seed, "seed", "-s,--seed", sampling,
           "42 by default; a negative one is drawn at random").for_every_model(),
      Make(value, &R::width, "width", "-W,--width", video, "in pixels").for_every_model(),
      Make(value, &R::height, "height", "-H,--height", video, "in pixels").for_every_model(),
      Make(value, &R::frames, "frames", "--video-frames", video, "the video's length").for_every_model(),
      Make(value, &R::fps, "fps", "--fps", video, "frames per second").from(0.01, 1000).for_every_model(),

      Make(value, &R::steps, "steps", "--steps", sampling,
           "counts both experts' steps, unless --high-noise-steps is given").from(0, kMostSteps),
      Make(value, &R::high_noise_steps, "high_noise_steps", "--high-noise-steps", experts,
           "change over after this many steps").from(0, kMostSteps).or_minus_one(),
      Make(value, &R::moe_boundary, "moe_boundary", "--moe-boundary", experts, "or at this noise level").from(0, 1),
      Make(value, &R::cfg_scale, "cfg_scale", "--cfg-scale", sampling,
           "guidance, of both experts if there are two; 1 for none").from(0, kHuge),
      Make(value, &R::high_noise_cfg_scale, "high_noise_cfg_scale", "--high-noise-cfg-scale", experts,
           "the high-noise expert's guidance, if it differs").from(0, kHuge),
      Make(value, &R::flow_shift, "flow_shift", "--flow-shift", sampling,
           "higher spends more steps at high noise").from(0.01, kHuge),
      Make(value, &R::audio_flow_shift, "audio_flow_shift", "--audio-flow-shift", sampling,
           "the same for the audio").from(0.01, 1000),
      Make(value, &R::sampling_method, "sampling_method", "--sampling-method", sampling,
           "the sampler").one_of(sampler_choices()),
      Make(value, &R::scheduler, "scheduler", "--scheduler", sampling,
           "how the noise levels are spaced").one_of(scheduler_choices()),
      Make(value, &R::eta, "eta", "--eta", sampling, "how much fresh noise euler_a adds; 1 by default").from(0, 100),
      Make(value, &R::sigmas, "sigmas", "--sigmas", sampling,
           "noise levels to use as they are, such as 1,0.75,0.4,0").from(0, 1),

      Make(value, &R::audio_cfg_scale, "audio_cfg_scale", "--audio-cfg-scale", guidance,
           "guidance for the audio").from(0, kHuge),
      Make(value, &R::stg_scale, "stg_scale", "--stg-scale", guidance,
           "spatio-temporal guidance; 0 for none").from(0, kHuge),
      Make(value, &R::stg_blocks, "stg_blocks", "--stg-blocks", guidance, "the blocks that it perturbs, from 0"),
      Make(value, &R::modality_scale, "modality_scale", "--modality-scale", guidance,
           "ties audio and video together; 1 for none").from(0, kHuge),
      Make(value, &R::guidance_rescale, "guidance_rescale", "--guidance-rescale", guidance,
           "from 0 to 1; undoes guidance's excess contrast").from(0, 1),

      // The upsampler works on latents whose scaling the VAE has undone.
      Make(model_file, &R::upsampler, "upsampler", "--upsampler", stages,
           "sample at half of the size, double the latents, and refine them").runs({"vae"}),
      Make(value, &R::stage_two_sigmas, "stage_two_sigmas", "--stage-two-sigmas", stages,
           "the refining's noise levels").from(0, 1),

      Make(value, &R::causal, "causal", "--causal", chunks, "drive a Self-Forcing or LongLive model chunk by chunk"),
      Make(value, &R::chunk_frames, "chunk_frames", "--chunk-frames", chunks, "latent frames in a chunk").from(1, 1024),
      Make(value, &R::kv_window, "kv_window", "--kv-window", chunks,
           "latent frames that a causal chunk sees, with its own").or_minus_one(),
      Make(value, &R::kv_sink, "kv_sink", "--kv-sink", chunks,
           "how many of those stay at the video's start").from(0, 100'000),
      Make(value, &R::kv_positions, "kv_positions", "--kv-positions", chunks,
           "where frames are counted from").one_of({{"absolute"}, {"window"}}),
      Make(value, &R::prompt_changes, "prompt_changes", "--prompt-at", chunks,
           "repeatable; the prompt from that frame on"),

      Make(media_file, &R::init_image, "init_image", "-i,--init-img", video,
           "an image to start from").runs({"image_encoder", "vae"}),
      Make(media_file, &R::end_image, "end_image", "--end-img", video,
           "an image to end on").runs({"image_encoder", "vae"}),
      Make(value, &R::fit, "fit", "--fit", video,
           "how an image of another shape is fitted, by default the first").one_of({{"crop"}, {"pad"}, {"stretch"}}),
      Make(value, &R::image_crf, "image_crf", "--image-crf", video,
           "how hard the images are compressed first; 0 for not at all").from(0, 51),
      Make(media_file, &R::prefix_video, "prefix_video", "--prefix-video", chunks,
           "a video whose last frames are continued, and are not in the output").runs({"vae"}),

      Make(media_file, &R::init_video, "init_video", "--init-video", editing,
           "a video, or a folder of frames, to change").runs({"vae", "audio_vae"}),
      Make(value, &R::strength, "strength", "--strength", editing,
           "how much it changes, from 0 to 1; 0.75 by default").from(0, 1),
      Make(media_file, &R::mask, "mask", "--mask", editing,
           "a clip or an image; white is made anew, and black is kept").runs({"vae"}),
      Make(media_file, &R::control_video, "control_video", "--control-video", editing,
           "a clip for VACE to follow, such as depth or pose").runs({"vae"}),
      Make(value, &R::vace_strength, "vace_strength", "--vace-strength", editing,
           "how closely VACE follows; 1 by default").from(0, 100),
      Make(media_file, &R::keyframes, "keyframes", "--keyframe", editing,
           "repeatable; an image or a clip at that frame, with a strength from 0 to 1").runs({"vae"}),
      Make(input_file, &R::audio, "audio", "--audio,--init-audio", editing,
           "the video's sound, which a model that makes sound follows").runs({"audio_vae"}),
      Make(media_file, &R::extend, "extend", "--extend", chunks,
           "a clip, or saved latents, to go on from; the output has both").runs({"image_encoder", "vae", "audio_vae"}),
      Make(value, &R::window_frames, "window_frames", "--window-frames", chunks,
           "a longer video is made in windows; by default the most that the model was trained for").from(1, kMostFrames),
      Make(value, &R::window_overlap, "window_overlap", "--window-overlap", chunks,
           "frames of the video so far that a window sees").from(1, kMostFrames),

      Make(media_file, &R::ref_images, "ref_images", "-r,--ref-image", references,
           "repeatable; the prompt calls the first <Picture 1>").runs({"references", "image_encoder", "vae"}),
      Make(media_file, &R::ref_videos, "ref_videos", "--ref-video", references,
           "repeatable; a video or a folder of frames, as <Video 1>")
          .runs({"references", "image_encoder", "vae", "audio_vae"}),
      // The command line gives these as --ref-video CLIP:S.
      Make(value, &R::ref_video_strengths, "ref_video_strengths", "", references,
           "the nth is the nth video's strength").from(0, 1),
      Make(input_file, &R::ref_video_audios, "ref_video_audios", "--ref-video-audio", references,
           "repeatable; the nth replaces the nth video's soundtrack"),
      Make(input_file, &R::ref_audios, "ref_audios", "--ref-audio", references,
           "repeatable; a sound or a voice, as <Audio 1>").runs({"references", "audio_vae"}),
      Make(value, &R::ref_image_size, "ref_image_size", "--ref-image-size", references,
           "the short side that images are scaled to; smaller is much faster").from(32, 4096),

      Make(value, &R::cache_mode, "cache_mode", "--cache-mode", reuse,
           "whether to skip steps that change little").one_of({{"none"}, {"flowcache"}}),
      Make(value, &R::cache_threshold, "cache_threshold", "--cache-threshold", reuse,
           "higher skips more; 0 skips none").from(0, kHuge),
      Make(value, &R::cache_warmup, "cache_warmup", "--cache-warmup", reuse,
           "first steps that are never skipped").from(0, kMostSteps),
      Make(value, &R::kv_budget, "kv_budget", "--kv-budget", reuse,
           "chunks of keys and values that the past is compressed into"),
      Make(value, &R::kv_queries, "kv_queries", "--kv-queries", reuse,
           "that score them: frame, all or a count").shown_as("WHICH"),

      Make(value, &R::attention, "attention", "--attention", sparsity,
           "sparse is faster, and changes the video").one_of({{"dense"}, {"sparse"}}).for_every_model(),
      Make(value, &R::attention_error, "attention_error", "--attention-error", sparsity,
           "the relative error that a head may have; 0.05 by default").from(0, 1).for_every_model(),
      Make(value, &R::attention_density, "attention_density", "--attention-density", sparsity,
           "or a fixed share of the blocks, for a model trained for one").from(0.001, 1).for_every_model(),
      Make(value, &R::attention_blocks, "attention_blocks", "--attention-blocks", sparsity,
           "by default the first with an error, and the second with a density")
          .one_of({{"regrouped"}, {"consecutive"}}).for_every_model(),

      Make(lora, &R::loras, "loras", "--lora", loras,
           "repeatable; a strength of 1/0.8/0.5 varies by step, and :blocks=0-9 or :layers=attn after it uses a part")
          .adds({}),
      Make(lora, &R::loras, "high_noise_loras", "--high-noise-lora", loras,
           "for one expert only").adds({.experts = Experts::high_noise}),
      Make(lora, &R::loras, "low_noise_loras", "--low-noise-lora", loras,
           "for the other only").adds({.experts = Experts::low_noise}),
      Make(lora, &R::loras, "stage_two_loras", "--stage-two-lora", stages,
           "for the refining only: the distilled LoRA").adds({.stages = Stages::second}),
      Make(lora, &R::loras, "loras_at", "--lora-at", chunks,
           "repeatable; a LoRA's strength from that frame on").adds({.from_frame = 0}),

      Make(model_file, &R::rewriter, "rewriter", "--rewriter", rewriting,
           "a Qwen3 or Qwen3-MoE folder, or owner/name, that expands it first").shown_as("MODEL").for_every_model(),
      Make(value, &R::no_rewrite, "no_rewrite", "--no-rewrite", rewriting,
           "keep the prompt as it is, even with a rewriter").for_every_model(),
      Make(value, &R::max_tokens, "max_tokens", "--max-tokens", rewriting,
           "the most to write; 512 by default").for_every_model(),
      Make(value, &R::temperature, "temperature", "--temperature", rewriting,
           "0 always takes the likeliest token").from(0, 100).for_every_model(),
      Make(value, &R::top_k, "top_k", "--top-k", rewriting,
           "draw among this many; 0 for all").from(0, INT32_MAX).for_every_model(),
      Make(value, &R::top_p, "top_p", "--top-p", rewriting,
           "and of those, the fewest whose chances add up to this").from(0, 1).for_every_model(),

      Make(local_file, &R::inputs, "inputs", "--inputs", running,
           "safetensors of noise, prompt_embeds and the like, shaped as in diffusers"),
      Make(value, &R::no_record, "no_record", "--no-record", video,
           "leave the prompt and the settings out of the video's metadata").for_every_model(),
      Make(delivery, &R::output, "output", "-o,--output", video,
           ".mp4, .webm, .gif, frame_%04d.png or .safetensors; by default output.mp4, or the next free name")
          .for_every_model(),
      Make(delivery, &R::overwrite, "overwrite", "", video, "whether a file may be replaced").for_every_model(),
      Make(delivery, &R::save_every, "save_every", "--save-every", running,
           "how often the run saves its state for `resume`; 0 is after every step")
          .from(0, kHuge).shown_as("SECONDS").for_every_model(),
      Make(delivery, &R::resume, "resume", "", running, "whether the job must go on from its state").for_every_model(),
      Make(delivery, &R::decode, "decode", "--no-decode", running, "stop at the latents").for_every_model(),
  };
}

std::vector<Option> make_options() {
  using enum SettingGroup;
  using enum SettingType;
  using O = Options;
  return {
      Make(model_file, &O::model, "model", "-m,--model", video,
           "a folder, owner/name on Hugging Face, demo (the default) or demo-causal").shown_as("MODEL"),

      Make(local_file, &O::models_dir, "models_dir", "--models-dir", parts,
           "ComfyUI's models folder, where files are looked for before any download").shown_as("FOLDER"),
      Make(model_file, &O::diffusion_model, "diffusion_model", "--diffusion-model", parts,
           "the transformer, or the low-noise expert").replaces("transformer"),
      Make(model_file, &O::config, "config", "--config", parts,
           "sizes that shapes don't tell, in diffusers' form or upstream's").replaces("config"),
      Make(model_file, &O::vae, "vae", "--vae", parts, "the video VAE").replaces("vae"),
      Make(model_file, &O::t5xxl, "t5xxl", "--t5xxl", parts, "a T5 text encoder").replaces("text_encoder"),
      Make(model_file, &O::tokenizer, "tokenizer", "--tokenizer", parts,
           "its folder or file, if the text encoder has none in it").replaces("tokenizer"),
      Make(model_file, &O::high_noise_diffusion_model, "high_noise_diffusion_model", "--high-noise-diffusion-model",
           parts, "the other expert").replaces("high_noise"),
      Make(model_file, &O::llm, "llm", "--llm", parts, "a language model as text encoder").replaces("text_encoder"),
      Make(model_file, &O::llm_vision, "llm_vision", "--llm_vision", parts,
           "its vision tower, if that is a file of its own").replaces("image_encoder"),
      Make(model_file, &O::clip_vision, "clip_vision", "--clip_vision", parts,
           "the image encoder").replaces("image_encoder"),
      Make(model_file, &O::audio_vae, "audio_vae", "--audio-vae", parts,
           "the audio VAE and the vocoder").replaces("audio_vae"),
      // The file may hold only half of the connectors.
      Make(model_file, &O::embeddings_connectors, "embeddings_connectors", "--embeddings-connectors", parts,
           "the text projection and connectors").replaces("projection"),
      Make(model_file, &O::special_tokens, "special_tokens", "--special-tokens", parts,
           "special_tokens.npz, for quality and duration").replaces("special_tokens"),
      Make(model_file, &O::duration_head, "duration_head", "--duration-head", parts,
           "predicts the length from the prompt").replaces("duration_head"),
      Make(value, &O::qkv_order, "qkv_order", "--qkv-order", parts,
           "the order of the rows in a file's fused QKV").one_of({{"auto"}, {"stacked"}, {"heads"}}),

      Make(local_file, &O::lora_model_dir, "lora_model_dir", "--lora-model-dir", loras,
           "where a prompt's <lora:name:0.8> is looked for").shown_as("FOLDER"),
      Make(value, &O::adapter_mode, "adapter_mode", "--lora-apply-mode", loras,
           "whether LoRAs are fused or run as a side branch").one_of({{"auto"}, {"immediately"}, {"at_runtime"}}),
      Make(value, &O::allow_unmatched, "allow_unmatched", "--allow-unmatched", loras,
           "go on when some tensors fit nothing in the model"),

      Make(value, &O::backend, "backend", "--backend", running,
           "where it runs").one_of({{"auto"}, {"cpu"}, {"cuda"}, {"vulkan"}, {"reference"}}),
      Make(value, &O::type, "type", "--type", running, "the type of the large matmuls")
          .one_of({{"auto"}, {"f32"}, {"bf16"}, {"int8"}, {"fp8"}}),
      Make(value, &O::threads, "threads", "-t,--threads", running, "the default is one for each core").or_minus_one(),
      Make(byte_count, &O::max_memory, "max_memory", "--max-memory", running,
           "the most to hold, such as 12G; the default is what is free"),
      Make(value, &O::keep_loaded, "keep_loaded", "", running, "whether weights stay from one video to the next"),
  };
}
// clang-format on

template <typename Owner>
const Row<Owner>* find_row(std::span<const Row<Owner>> rows, std::string_view name) {
  const auto found = std::ranges::find(rows, name, &Row<Owner>::name);
  return found == rows.end() ? nullptr : &*found;
}

template <typename Owner>
const Row<Owner>& row_named(std::span<const Row<Owner>> rows, std::string_view name) {
  if (const Row<Owner>* row = find_row(rows, name)) return *row;
  throw std::invalid_argument("the table of settings has no row " + std::string(name));
}

}  // namespace

std::span<const Setting> all_settings() {
  static const std::vector<Setting> rows = make_settings();
  return rows;
}

std::span<const Option> all_options() {
  static const std::vector<Option> rows = make_options();
  return rows;
}

std::span<const Option> part_options() {
  static const std::vector<Option> rows = [] {
    std::vector<Option> all = make_options();
    std::erase_if(all, [](const Option& option) { return option.part.empty(); });
    return all;
  }();
  return rows;
}

const Setting* find_setting(std::string_view name) { return find_row(all_settings(), name); }
const Option* find_option(std::string_view name) { return find_row(all_options(), name); }
const Setting& setting_named(std::string_view name) { return row_named(all_settings(), name); }
const Option& option_named(std::string_view name) { return row_named(all_options(), name); }

}  // namespace mutoscope
