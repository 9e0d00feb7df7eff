#include "examples.h"

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "core/text.h"
#include "usage_errors.h"

namespace mutoscope::cli {
namespace {

struct Example {
  std::string_view command;  // The example is in this command's help. The program's own has an empty name.
  std::string_view purpose;
  std::string_view arguments;
};

// tests/cli/test_usage.py runs or parses each of these.
constexpr auto kExamples = std::to_array<Example>({
    {"", "Try the built-in toy model, with no download", R"(generate -p "a red circle moving left" -o clip.mp4)"},
    {"", "Make videos in a browser", "serve"},
    {"generate", "Try the built-in toy model, with no download",
     R"(generate -p "a red circle moving left" -o clip.mp4)"},
    {"generate", "See what a real model needs before you download it",
     "generate -m Wan-AI/Wan2.1-T2V-1.3B-Diffusers --max-memory 12G --dry-run"},
    {"generate", "Use a LoRA at a strength of 0.8",
     R"(generate -p "a red circle moving left" --lora ink.safetensors:0.8 -o ink.mp4)"},
    {"decode", "Save the latents of a run", R"(generate -p "a red circle moving left" --no-decode -o run.safetensors)"},
    {"decode", "Make the video from them", "decode run.safetensors -o run.mp4"},
    {"rewrite", "Print a longer prompt", R"(rewrite -m Qwen/Qwen3-4B -p "a fox in the snow")"},
    {"serve", "Serve the toy model at http://127.0.0.1:1234", "serve"},
    {"serve", "Serve a real model, with a folder of LoRAs",
     "serve -m Wan-AI/Wan2.1-T2V-1.3B-Diffusers --lora-model-dir loras"},
    {"lora", "Say which model each LoRA in a folder is for", "lora inspect loras"},
    {"lora", "Say which of them fit a model", "lora check loras -m demo"},
    {"lora inspect", "Describe one LoRA", "lora inspect ink.safetensors"},
    {"lora inspect", "Say which model each LoRA in a folder is for", "lora inspect loras"},
    {"lora check", "Check one LoRA", "lora check ink.safetensors -m demo"},
    {"lora check", "Say which LoRAs in a folder fit", "lora check loras -m demo"},
    {"lora merge", "Mix two LoRAs", "lora merge ink.safetensors:0.8 film.safetensors:0.5 -o mix.safetensors"},
    {"lora merge", "Keep only a part of one", "lora merge ink.safetensors:blocks=0-1:layers=attn -o part.safetensors"},
    {"lora bake", "Write a model with a LoRA in its weights", "lora bake -m demo --lora ink.safetensors:0.8 -o baked"},
    {"lora convert", "Write a LoRA for ComfyUI", "lora convert ink.safetensors --to comfy -o comfy.safetensors"},
    {"lora extract", "Turn a fine-tuned model into a LoRA",
     "lora extract --base demo --tuned baked --rank 8 -o found.safetensors"},
    {"info", "Show the settings that made a video", "info clip.mp4"},
    {"info", "Say what a file of weights is", "info ink.safetensors"},
    {"selftest", "Check the GPU's kernels", "selftest --backend cuda"},
    {"bench", "Time the attention kernels", "bench --only attention"},
});

class HelpWithExamples : public CLI::Formatter {
 public:
  std::string make_usage(const CLI::App* app, std::string name) const override {
    const std::string command = path_of(*app);
    std::string text;
    for (const Example& example : kExamples) {
      if (example.command == command)
        text += concat("  # ", example.purpose, "\n  mutoscope ", example.arguments, "\n");
    }
    return concat(text.empty() ? "" : "EXAMPLES:\n", text, CLI::Formatter::make_usage(app, name));
  }
};

}  // namespace

void show_examples(CLI::App& program) { program.formatter(std::make_shared<HelpWithExamples>()); }

}  // namespace mutoscope::cli
