#include "base_setup.h"

#include "api/preset_changes.h"

namespace mutoscope::cli {

void add_preset_flag(Flags& flags, Arguments& arguments) {
  flags.path("--preset", arguments.preset, "a set of files and settings; `mutoscope presets` lists them")
      ->type_name("NAME|FILE");
}

void apply_base_setup(Command command, Arguments& arguments, const std::stop_token& stop) {
  if (arguments.preset.empty()) return;
  Preset preset = find_preset(arguments.preset);
  if (command == decode) preset.setup.request = {};  // The latents say what they are.
  Setup setup = changed_preset(preset, {{arguments.options, arguments.request}, arguments.typed}, stop);
  if (command == generate) check_needs(preset, setup.request);
  if (setup.options.lora_model_dir.empty()) setup.options.lora_model_dir = arguments.options.lora_model_dir;
  arguments.has_prompt = arguments.has_prompt || !setup.request.prompt.empty();
  arguments.options = std::move(setup.options);
  arguments.request = std::move(setup.request);
}

}  // namespace mutoscope::cli
