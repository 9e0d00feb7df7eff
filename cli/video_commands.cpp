#include <algorithm>
#include <iomanip>
#include <iostream>

#include "api/one_job.h"
#include "commands.h"
#include "core/text.h"
#include "mpirun_output.h"
#include "platform/module.h"
#include "progress.h"
#include "prompts.h"
#include "report.h"

namespace mutoscope::cli {
namespace {

Request with_output(Request request) {
  if (!request.output.empty()) return request;
  request.output = request.decode ? "output.mp4" : "output.safetensors";
  request.overwrite = false;
  return request;
}

void print_savings(const Report& report) {
  const Report::Cache& cache = report.cache;
  std::cout << "FlowCache reused " << cache.reused_steps << " of " << cache.steps << " steps";
  if (report.settings.kv_budget)
    std::cout << ", and dropped " << cache.dropped_tokens << " tokens in " << cache.compressions
              << (cache.compressions == 1 ? " compression" : " compressions");
  std::cout << '\n';
}

void print_attention(const Report::Attention& reached) {
  const auto percent = [](double share) { return concat(std::fixed, std::setprecision(1), 100 * share, "%"); };
  if (reached.density == 1) {
    std::cout << "sparse attention skipped nothing, so it ran as dense attention does\n";
    return;
  }
  std::cout << "sparse attention computed " << percent(reached.density) << " of the blocks";
  if (reached.worst_error > 0)
    std::cout << ", with an error of " << percent(reached.error) << " (" << percent(reached.worst_error)
              << " in the worst head)";
  std::cout << '\n';
}

int print_results(const Arguments& arguments, const Report& report) {
  if (!arguments.leads()) return 0;
  if (arguments.verbose && !arguments.dry_run) print_plan(std::cerr, arguments, report);
  if (arguments.profile && !arguments.dry_run) print_profile(std::cerr, arguments, report);
  if (arguments.json) {
    print_report_as_json(arguments, report);
  } else if (arguments.dry_run) {
    std::cout << report.summary << "\n\n";
    print_plan(std::cout, arguments, report);
  } else {
    const Request& settings = report.settings;
    const auto& [load, text, denoise, decode] = report.seconds;
    const int64_t frames = report.frames > 0 ? report.frames : settings.frames.value_or(0);
    if (settings.cache_mode == "flowcache") print_savings(report);
    if (report.attention) print_attention(*report.attention);
    std::cout << "wrote " << settings.output << " (" << report.width << "x" << report.height << ", " << frames
              << (frames == 1 ? " frame" : " frames") << (settings.steps ? concat(", seed ", settings.seed) : "")
              << ") in " << format_duration(load + text + denoise + decode) << '\n';
  }
  return 0;
}

// The rewriter's prompt and plan are not part of the JSON, so with --json they go to stderr.
std::ostream& stream_for_rewriter(const Arguments& arguments) { return arguments.json ? std::cerr : std::cout; }

// The bars are destroyed before this function returns, which prints any notes that they still hold.
Report with_bars(const Arguments& arguments, const std::stop_token& stop,
                 const std::function<Report(const OneJob&, const Observer&)>& run) {
  ProgressBar download_bar(arguments.leads());
  ProgressBar bar(arguments.leads());
  bar.hold_notes();
  Observer observer = bar.observer(stop);
  observer.on_prompt = [&](const std::string& prompt) {
    bar.clear();
    if (arguments.leads()) stream_for_rewriter(arguments) << prompt << '\n' << std::flush;
    if (!arguments.json) let_mpirun_read_stdout();
  };
  return run({arguments.options, arguments.launch, download_bar.observer(stop), arguments.dry_run}, observer);
}

}  // namespace

int generate(const Arguments& typed, const std::stop_token& stop) {
  Arguments arguments = typed;
  arguments.launch.lacks_prompt = !typed.has_prompt && typed.prompt_file.empty() && !typed.dry_run;
  const Request request = with_output(with_prompt_and_seed(arguments));
  const Report report = with_bars(
      arguments, stop, [&](const OneJob& job, const Observer& observer) { return run_once(job, request, observer); });
  if (report.rewriter_plan && arguments.leads()) {
    print_needs(stream_for_rewriter(arguments), {.device = report.device, .plan = *report.rewriter_plan});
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
  config.verbose = arguments.verbose;
  load_function<server::Entry>("server", "mutoscope_serve")(config, ProgressBar(arguments.leads()).observer(stop));
  return 0;
}

}  // namespace mutoscope::cli
