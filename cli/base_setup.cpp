#include "base_setup.h"

#include "api/preset_changes.h"
#include "api/remake.h"
#include "batch/takes.h"
#include "progress.h"
#include "prompts.h"

namespace mutoscope::cli {
namespace {

// The result is the setup of the preset or the record, with the typed flags and then `more` on top.
Setup on_base(const Arguments& typed, const std::optional<Preset>& preset, const Changes& more,
              const Observer& observer) {
  const Changes all = with_swept({{typed.options, typed.request}, typed.typed}, more);
  Setup setup = preset ? changed_preset(*preset, all, observer.stop) : remake_of(typed.from, all, observer);
  if (setup.options.lora_model_dir.empty()) setup.options.lora_model_dir = typed.options.lora_model_dir;
  return setup;
}

}  // namespace

void add_preset_flag(Flags& flags, Arguments& arguments) {
  flags.path("--preset", arguments.preset, "a set of files and settings; `mutoscope presets` lists them")
      ->type_name("NAME|FILE");
}

void add_from_flag(Flags& flags, Arguments& arguments) {
  flags.path("--from", arguments.from, "take every setting from this video's record; other flags change them")
      ->excludes(flags.option("--preset"));
}

void apply_base_setup(Command command, Arguments& arguments, const std::stop_token& stop) {
  if (arguments.preset.empty() && arguments.from.empty()) return;
  take_prompt_file(arguments);  // A new prompt bears on the LoRAs and the prompt changes of the base.
  std::optional<Preset> preset;
  if (!arguments.preset.empty()) preset = find_preset(arguments.preset);
  if (preset && command == decode) preset->setup.request = {};  // The latents say what they are.
  ProgressBar notes(arguments.leads());
  Setup setup = on_base(arguments, preset, {}, notes.observer(stop));
  // A sweep may give what the preset needs.
  if (preset && command == generate) check_needs(*preset, with_swept_files(setup.request, arguments.batch));
  arguments.retyped = [typed = arguments, preset, stop](const Changes& more) {
    return on_base(typed, preset, more, {.stop = stop});
  };
  arguments.has_prompt = arguments.has_prompt || !preset || !setup.request.prompt.empty();
  arguments.options = std::move(setup.options);
  arguments.request = std::move(setup.request);
}

}  // namespace mutoscope::cli
