#include "resume_command.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "api/stopped_run.h"
#include "core/text.h"

namespace mutoscope::cli {
namespace {

// Only rank 0 has the output's folder for certain.
StoppedRun stopped_run_of_all(const Arguments& arguments, const std::stop_token& stop) {
  const std::shared_ptr<Group> everyone = arguments.launch.world->everyone();
  StoppedRun run = arguments.leads() ? stopped_run(arguments.request.output, stop) : StoppedRun();
  if (everyone->size() == 1) return run;
  const std::string form = first_ranks_text(
      *everyone, form_of(run.job).dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
  if (!arguments.leads()) run.job = read_form(nlohmann::ordered_json::parse(form)).values;
  for (int64_t* count : {&run.ranks, &run.guidance_ranks, &run.sequence_ranks})
    *count = first_ranks_number(*everyone, *count);
  return run;
}

// A file stands for the job's LoRA of the same name, or else for the first that is missing. The strengths stay.
void move_lora(std::vector<Lora>& loras, const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  auto found = std::ranges::find(loras, fs::path(path).filename(),
                                 [](const Lora& lora) { return fs::path(lora.path).filename(); });
  if (found == loras.end())
    found = std::ranges::find_if(loras, [&](const Lora& lora) { return !fs::exists(lora.path, error); });
  if (found == loras.end())
    throw InputError(concat(path, ": the run has no LoRA of that name, and none of its LoRAs has moved"));
  const std::string old = found->path;
  for (Lora& lora : loras) {
    if (lora.path != old) continue;
    if (lora.name.empty()) lora.name = fs::path(old).stem();
    lora.path = path;
  }
}

}  // namespace

void add_resume_flags(Flags& flags, Arguments& arguments) {
  flags.path("output", arguments.request.output, "the output of the run that was stopped, or its .state file")
      ->required();
  flags.heading("Files that have moved");
  flags.rows({"model"}, arguments.options);
  for (const Setting& setting : all_settings()) {
    if (setting.names_a_file()) flags.rows({setting.name}, arguments.request);
  }
  flags
      .add("--lora", "FILE", "the new place of one of the run's LoRAs, which keeps its strengths",
           [&arguments](const std::string&, const std::string& path) { arguments.request.loras.push_back({path}); })
      ->trigger_on_parse();
  flags.group(SettingGroup::parts, nullptr, arguments.options);
  flags.group(SettingGroup::running, nullptr, arguments.options);
  flags.rows({"save_every"}, arguments.request);
}

int resume(const Arguments& typed, const std::stop_token& stop) {
  const StoppedRun run = stopped_run_of_all(typed, stop);
  Changes changes{{typed.options, typed.request}, typed.typed};
  const std::vector<Lora> moved = std::exchange(changes.values.request.loras, {});
  Setup job = changed(run.job, changes);
  for (const Lora& lora : moved) move_lora(job.request.loras, lora.path);

  Arguments arguments = typed;
  arguments.options = std::move(job.options);
  arguments.request = std::move(job.request);
  arguments.has_prompt = true;
  Launch& launch = arguments.launch;
  if (run.ranks > 1 && run.ranks == launch.world->everyone()->size() && launch.leaves_split_open())
    std::tie(launch.teams, launch.sequence_ranks) = std::tie(run.guidance_ranks, run.sequence_ranks);
  return generate(arguments, stop);
}

}  // namespace mutoscope::cli
