#include "batch_flags.h"

#include "batch/sweep_text.h"
#include "batch/swept_rows.h"
#include "batch/takes.h"
#include "flags.h"
#include "prompts.h"
#include "settings/checks.h"

namespace mutoscope::cli {

void add_batch_flags(Flags& flags, Arguments& arguments) {
  Batch& batch = arguments.batch;
  flags.heading("Batches, on one loaded model (-o may hold {seed} and {n})");
  flags.add("-b,--batch-count", "N", "make N takes, whose seeds count up from -s",
            [&batch](const std::string& flag, const std::string& text) {
              batch.batch_count = within<int64_t>(flag.c_str(), number_in<int64_t>(flag, text), 1, kMostTakes);
            });
  flags.path("--prompts", arguments.prompts_file, "make a take for each line of this UTF-8 file")
      ->excludes(flags.option("--prompt"))
      ->excludes(flags.option("--prompt-file"));
  flags
      .add("--sweep", "NAME=A,B,C", "repeatable; make a take for each value, as in cfg-scale=3,5 or lora=0,0.5,1",
           [&batch](const std::string&, const std::string& text) { batch.sweeps.push_back(parse_sweep(text)); })
      ->trigger_on_parse();
  flags.path("--grid", batch.grid, "also write all takes side by side, with labels, as a video or a .png");
  flags.option("--seed")->each([&arguments](const std::string& text) { arguments.draws_seed = text.starts_with('-'); });
}

bool is_a_batch(const Arguments& arguments) { return !is_empty(arguments.batch) || !arguments.prompts_file.empty(); }

Batch batch_of(const Arguments& arguments) {
  Batch batch = arguments.batch;
  const std::shared_ptr<Group> everyone = arguments.launch.world->everyone();
  if (const std::string& path = arguments.prompts_file; !path.empty()) {
    const std::string text = first_ranks_text(*everyone, arguments.leads() ? read_prompt_file(path) : "");
    try {
      batch.prompts = prompts_in(text);
    } catch (const InputError& error) {
      throw InputError(concat(path, ": ", error.what()));
    }
    if (batch.prompts.empty()) throw InputError(path + ": is empty. Write a prompt on each line");
  }
  for (Sweep& sweep : batch.sweeps) {
    const SweptRow row = swept_row(sweep.name);
    for (std::string& value : sweep.values) {
      if (row && row.type() == SettingType::byte_count) value = std::to_string(bytes_in(sweep.name, value));
      if (row && row.name() == "seed" && value.starts_with('-'))
        value = first_ranks_text(*everyone, std::to_string(seed_in(sweep.name, value)));
    }
  }
  return batch;
}

}  // namespace mutoscope::cli
