#include "other_names.h"

#include <array>
#include <span>
#include <sstream>
#include <string_view>

#include "settings/table.h"

namespace mutoscope::cli {
namespace {

struct Habit {
  std::string_view ours;
  std::string_view theirs;  // Spaces separate the names, and a dash stands for an underscore too.
  std::string_view advice;
};

// These are the words of diffusers, ComfyUI and the models' own scripts.
constexpr auto kFlagHabits = std::to_array<Habit>({
    {"--prompt", "text positive positive-prompt pos caption"},
    {"--negative-prompt", "negative neg neg-prompt n-prompt sample-neg-prompt"},
    {"--seed", "base-seed noise-seed random-seed"},
    {"--width", "size resolution res video-size", "-W and -H"},
    {"--video-frames", "num-frames frame-num n-frames frame-count length video-length f"},
    {"--video-frames", "duration seconds", "--video-frames, which is the seconds times --fps"},
    {"--fps", "frame-rate"},
    {"--steps", "num-inference-steps inference-steps infer-steps num-steps sample-steps sampling-steps n-steps"},
    {"--cfg-scale", "cfg guidance guidance-scale guide-scale sample-guide-scale true-cfg-scale scale"},
    {"--flow-shift", "shift sample-shift timestep-shift"},
    {"--sampling-method", "sampler sampler-name solver sample-solver"},
    {"--scheduler", "schedule"},
    {"--moe-boundary", "boundary boundary-ratio"},
    {"--init-img", "image img input-image image-path start-image start-img first-frame first-image input"},
    {"--end-img", "last-image last-frame end-frame"},
    {"--init-video", "video input-video video-path"},
    {"--control-video", "src-video"},
    {"--mask", "src-mask mask-image"},
    {"--ref-image", "reference reference-image src-ref-images"},
    {"--strength", "denoise denoising denoising-strength denoise-strength"},
    {"--output", "out outfile output-path output-file output-dir outdir save-file save-path"},
    {"--model", "ckpt ckpt-dir ckpt-path checkpoint checkpoint-path model-path model-id pretrained-model-name-or-path"},
    {"--base", "model m"},
    {"--diffusion-model", "unet transformer dit"},
    {"--t5xxl", "t5 umt5"},
    {"--t5xxl", "text-encoder clip", "--t5xxl or --llm"},
    {"--lora", "lora-path lora-weights adapter"},
    {"--lora", "lora-scale lora-strength lora-weight lora-multiplier strength-model", "--lora FILE:0.8"},
    {"--lora", "lora-blocks blocks lora-layers layers", "--lora FILE:0.8:blocks=0-9:layers=attn"},
    {"--lora-model-dir", "lora-dir loras-dir lora-folder"},
    {"--backend", "device gpu cuda cpu"},
    {"--type", "dtype precision torch-dtype weight-dtype fp16 bf16 fp32 fp8 int8"},
    {"--save_dtype", "dtype type save-precision precision"},
    {"--max-memory", "vram max-vram memory lowvram offload offload-model cpu-offload blocks-to-swap"},
    {"--threads", "num-threads j"},
    {"--cache-mode", "teacache"},
    {"--batch-count", "batch batch-size count num-videos num-videos-per-prompt n-iter"},
    {"--rewriter", "use-prompt-extend enhance-prompt"},
    {"--max-tokens", "max-new-tokens"},
    {"--listen-port", "port"},
    {"--listen-ip", "host listen ip address bind"},
    {"--rank", "dim network-dim r"},
    {"--to", "format dialect"},
});

constexpr auto kCommandHabits = std::to_array<Habit>({
    {"generate", "run make create sample t2v i2v txt2vid img2vid"},
    {"serve", "web ui webui"},
    {"resume", "continue"},
    {"presets", "list models templates"},
    {"download", "pull fetch get"},
    {"info", "show describe"},
    {"inspect", "info list ls show"},
    {"bake", "fuse apply"},
    {"selftest", "test"},
    {"bench", "benchmark"},
});

void add_habits(std::span<const Habit> habits, std::vector<OtherName>& names) {
  for (const auto& [ours, theirs, advice] : habits) {
    std::istringstream words{std::string(theirs)};
    for (std::string word; words >> word;) names.push_back({word, std::string(ours), std::string(advice)});
  }
}

template <typename Owner>
void add_row_names(std::span<const Row<Owner>> rows, std::vector<OtherName>& names) {
  for (const Row<Owner>& row : rows) {
    const size_t start = row.flags.find("--");
    if (start == std::string_view::npos) continue;
    names.push_back({std::string(row.name), std::string(row.flags.substr(start, row.flags.find(',', start) - start))});
  }
}

}  // namespace

std::vector<OtherName> other_names_of_flags() {
  std::vector<OtherName> names;
  add_row_names(all_settings(), names);
  add_row_names(all_options(), names);
  add_habits(kFlagHabits, names);
  return names;
}

std::vector<OtherName> other_names_of_commands() {
  std::vector<OtherName> names;
  add_habits(kCommandHabits, names);
  return names;
}

}  // namespace mutoscope::cli
