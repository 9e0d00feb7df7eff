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
    {"", "List the real models that are ready to run", "presets"},
    {"", "Download one, and animate an image with it", R"(generate --preset NAME -i cat.jpg -p "the cat yawns")"},
    {"", "Make videos in a browser", "serve"},
    {"generate", "Try the built-in toy model, with no download",
     R"(generate -p "a red circle moving left" -o clip.mp4)"},
    {"generate", "Download a real model, and animate an image with it",
     R"(generate --preset NAME -i cat.jpg -p "the cat yawns")"},
    {"generate", "See first what it needs on a card of 12 GiB", "generate --preset NAME --max-memory 12G --dry-run"},
    {"generate", "Use a LoRA at a strength of 0.8",
     R"(generate -p "a red circle moving left" --lora ink.safetensors:0.8 -o ink.mp4)"},
    {"generate", "Make an earlier video again, with another seed", "generate --from clip.mp4 -s 7 -o again.mp4"},
    {"generate", "Make two seeds of each prompt in a file", R"(generate --prompts prompts.txt -b 2 -o "take_{n}.mp4")"},
    {"generate", "Compare settings side by side",
     R"(generate -p "a red circle" --sweep cfg-scale=2,4 --grid grid.mp4)"},
    {"resume", "Finish the run that was writing clip.mp4", "resume clip.mp4"},
    {"presets", "List them all", "presets"},
    {"presets", "Show the files and settings of one", "presets NAME"},
    {"download", "Fetch a preset's files", "download NAME"},
    {"download", "Fetch only those that ComfyUI doesn't have", "download NAME --models-dir ComfyUI/models"},
    {"decode", "Save the latents of a run", R"(generate -p "a red circle moving left" --no-decode -o run.safetensors)"},
    {"decode", "Make the video from them", "decode run.safetensors -o run.mp4"},
    {"rewrite", "Print a longer prompt", R"(rewrite -m Qwen/Qwen3-4B -p "a fox in the snow")"},
    {"serve", "Serve the toy model at http://127.0.0.1:1234", "serve"},
    {"serve", "Serve a real model, with a folder of LoRAs", "serve --preset NAME --lora-model-dir loras"},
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
