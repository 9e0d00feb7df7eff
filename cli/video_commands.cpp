#include <iostream>
#include <nlohmann/json.hpp>

#include "api/one_job.h"
#include "batch/takes.h"
#include "batch_command.h"
#include "batch_flags.h"
#include "commands.h"
#include "formats/frame_names.h"
#include "formats/paths.h"
#include "model_files/models_dir.h"
#include "platform/module.h"
#include "progress.h"
#include "prompts.h"
#include "report.h"
#include "results.h"

namespace mutoscope::cli {
namespace {

Request with_output(Request request) {
  if (!request.output.empty()) return request;
  request.output = request.decode ? "output.mp4" : "output.safetensors";
  request.overwrite = false;
  return request;
}

int print_results(const Arguments& arguments, const Report& report) {
  if (!arguments.leads()) return 0;
  print_diagnostics(arguments, report);
  if (arguments.json) {
    print_json(report_as_json(arguments, report));
  } else if (arguments.dry_run) {
    std::cout << report.summary << "\n\n";
    print_plan(std::cout, arguments, report);
  } else {
    print_outcome(report);
  }
  return 0;
}

// The bars are destroyed before this function returns, which prints any notes that they still hold.
Report with_bars(const Arguments& arguments, const std::stop_token& stop,
                 const std::function<Report(const OneJob&, const Observer&)>& run) {
  ProgressBar download_bar(arguments.leads());
  ProgressBar bar(arguments.leads());
  bar.hold_notes();
  return run({arguments.options, arguments.launch, download_bar.observer(stop), arguments.dry_run},
             observer_of(arguments, bar, stop));
}

// The source may be one of many numbered frames, and only the plan says how many there will be.
Observer guarding_sources(const Arguments& arguments, Observer observer) {
  if (arguments.from.empty() || !arguments.leads()) return observer;
  observer.on_plan = [&arguments, next = observer.on_plan](const Report& plan) {
    for (int64_t frame = 0; frame < plan.frames; ++frame)
      check_not_a_source(arguments, destination_of(plan.settings.output, frame));
    if (next) next(plan);
  };
  return observer;
}

}  // namespace

int generate(const Arguments& typed, const std::stop_token& stop) {
  Arguments arguments = typed;
  arguments.launch.lacks_prompt = !typed.has_prompt && typed.prompt_file.empty() && !typed.dry_run;
  Request request = with_output(with_prompt_and_seed(arguments));
  if (is_a_batch(arguments)) return generate_takes(arguments, request, stop);
  request.output = filled_in(request.output, request.seed, 1);
  check_not_a_source(arguments, request.output);
  const Report report = with_bars(arguments, stop, [&](const OneJob& job, const Observer& observer) {
    return run_once(job, request, guarding_sources(arguments, observer));
  });
  if (report.rewriter_plan && arguments.leads()) {
    print_needs(stream_for_rewriter(arguments), {.device = report.device, .plan = *report.rewriter_plan},
                arguments.launch.size_unit);
    stream_for_rewriter(arguments) << '\n';
  }
  return print_results(arguments, report);
}

int decode(const Arguments& arguments, const std::stop_token& stop) {
  const auto run = [&](const OneJob& job, const Observer& observer) {
    return decode_job_once(job, arguments.latents, with_output(arguments.request), observer);
  };
  return print_results(arguments, with_bars(arguments, stop, run));
}

int serve(const Arguments& arguments, const std::stop_token& stop) {
  if (!has_module("server"))
    throw InputError("this build has no server. Install cpp-httplib and SQLite, and build it again");
  server::Config config = arguments.server;
  config.options = arguments.options;
  config.launch = arguments.launch;
  config.for_every_job = arguments.request;
  if (const ModelsDir models(config.options.models_dir);
      models && config.lora_folder.empty() && is_folder(models.root() + "/loras"))
    config.lora_folder = models.root() + "/loras";
  config.verbose = arguments.verbose;
  load_function<server::Entry>("server", "mutoscope_serve")(config, ProgressBar(arguments.leads()).observer(stop));
  return 0;
}

}  // namespace mutoscope::cli
