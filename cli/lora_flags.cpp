#include "lora_flags.h"

namespace mutoscope::cli {

void add_lora_commands(const AddCommand& add_command, Arguments& arguments) {
  ToolArguments& tool = arguments.tool;
  constexpr const char* kModelHelp = "a file of weights, a folder of shards, a diffusers folder, or demo";
  const auto add_writing_command = [&](const char* name, const char* help, Command command) {
    Flags flags = add_command(name, help, command);
    flags.path("-o,--output", arguments.request.output, "what to write")->required();
    flags.rows({"allow_unmatched"}, arguments.options);
    flags.rows({"backend", "threads"}, arguments.options);
    flags.flag("-v,--verbose", arguments.verbose, "say more");
    return flags;
  };

  Flags inspect = add_command("inspect", "Say what LoRAs hold, and which model each is for", lora_inspect);
  inspect.files(tool.files, "LoRAs, or folders of them")->required();
  inspect.flag("--json", arguments.json, "print one JSON object");
  inspect.flag("-v,--verbose", arguments.verbose, "list every layer");

  Flags check = add_command("check", "Say whether LoRAs fit a model", lora_check);
  check.files(tool.files, "LoRAs, or folders of them")->required();
  check.path("-m,--model", tool.model, kModelHelp)->required();
  check.flag("--json", arguments.json, "print one JSON object");
  check.rows({"allow_unmatched"}, arguments.options);

  Flags merge = add_writing_command("merge", "Add LoRAs up into one, exactly", lora_merge);
  merge.files(tool.files, "LoRAs, each as FILE[:STRENGTH][:blocks=0-9][:layers=attn]");
  merge.text("--loras", "JSON", tool.lora_list, R"(or as [{"path": "a.safetensors", "strength": 0.8}])");
  merge.number("--rank", tool.rank, "keep the best approximation of at most this rank");
  merge.text("--save_dtype", "TYPE", tool.save_dtype, "fp32, fp16 or bf16 (the default)");
  merge.path("-m,--model", tool.model, "the base model, which DoRA needs and which reconciles names");
  merge.rows({"qkv_order"}, arguments.options);
  merge.text("--device", "NAME", tool.device, "accepted for ai-toolkit, and echoed");

  Flags bake = add_writing_command("bake", "Write a checkpoint with LoRAs in its weights", lora_bake);
  bake.path("-m,--model", tool.model, kModelHelp)->required();
  bake.rows({"qkv_order"}, arguments.options);
  bake.rows({"loras", "high_noise_loras", "low_noise_loras"}, arguments.request);

  Flags convert = add_writing_command("convert", "Write a LoRA in another tool's dialect", lora_convert);
  convert
      .add("file", "FILE", "a LoRA, or a PEFT folder",
           [&tool](const std::string&, const std::string& text) { tool.files = {text}; })
      ->required();
  convert.text("--to", "DIALECT", tool.dialect, "comfy, kohya, diffusers or peft")->required();
  convert.path("-m,--model", tool.model, "the base model, by which names are translated");
  convert.rows({"qkv_order"}, arguments.options);

  Flags extract = add_writing_command("extract", "Make a LoRA from the difference of two checkpoints", lora_extract);
  extract.path("--base", tool.model, kModelHelp)->required();
  extract.path("--tuned", tool.tuned, "the same, fine-tuned")->required();
  extract.rows({"qkv_order"}, arguments.options);
  extract.number("--rank", tool.rank, "of each changed matrix")->required();
}

}  // namespace mutoscope::cli
