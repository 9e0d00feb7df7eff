#include "base_setup.h"

#include "api/preset_changes.h"
#include "batch_flags.h"

namespace mutoscope::cli {

void add_preset_flag(Flags& flags, Arguments& arguments) {
  flags.path("--preset", arguments.preset, "a set of files and settings; `mutoscope presets` lists them")
      ->type_name("NAME|FILE");
}

void apply_base_setup(Command command, Arguments& arguments, const std::stop_token& stop) {
  if (arguments.preset.empty()) return;
  Preset preset = find_preset(arguments.preset);
  if (command == decode) preset.setup.request = {};  // The latents say what they are.
  const Changes typed{{arguments.options, arguments.request}, arguments.typed};
  const auto retyped = [preset, typed, stop](const Changes& more) {
    Changes all{changed(typed.values, more), typed.names};
    all.names.insert(more.names.begin(), more.names.end());
    Setup setup = changed_preset(preset, all, stop);
    if (setup.options.lora_model_dir.empty()) setup.options.lora_model_dir = typed.values.options.lora_model_dir;
    return setup;
  };
  Setup setup = retyped({});
  // A sweep may give what the preset needs.
  if (command == generate) check_needs(preset, with_swept_files(setup.request, arguments.batch));
  arguments.retyped = retyped;
  arguments.has_prompt = arguments.has_prompt || !setup.request.prompt.empty();
  arguments.options = std::move(setup.options);
  arguments.request = std::move(setup.request);
}

}  // namespace mutoscope::cli
