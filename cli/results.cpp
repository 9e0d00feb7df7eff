#include "results.h"

#include <iomanip>
#include <iostream>

#include "core/text.h"
#include "mpirun_output.h"
#include "previews.h"
#include "report.h"

namespace mutoscope::cli {
namespace {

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

}  // namespace

std::ostream& stream_for_rewriter(const Arguments& arguments) { return arguments.json ? std::cerr : std::cout; }

Observer observer_of(const Arguments& arguments, ProgressBar& bar, const std::stop_token& stop) {
  Observer observer = bar.observer(stop);
  write_previews(arguments, observer);
  observer.on_prompt = [&](const std::string& prompt) {
    bar.clear();
    if (arguments.leads()) stream_for_rewriter(arguments) << prompt << '\n' << std::flush;
    if (!arguments.json) let_mpirun_read_stdout();
  };
  return observer;
}

void print_diagnostics(const Arguments& arguments, const Report& report) {
  if (arguments.verbose && !arguments.dry_run) print_plan(std::cerr, arguments, report);
  if (arguments.profile && !arguments.dry_run) print_profile(std::cerr, arguments, report);
}

void print_outcome(const Report& report) {
  const Request& settings = report.settings;
  const auto& [load, text, denoise, decode] = report.seconds;
  const int64_t frames = report.frames > 0 ? report.frames : settings.frames.value_or(0);
  if (settings.cache_mode == "flowcache") print_savings(report);
  if (report.attention) print_attention(*report.attention);
  std::cout << "wrote " << settings.output << " (" << report.width << "x" << report.height << ", " << frames
            << (frames == 1 ? " frame" : " frames") << (settings.steps ? concat(", seed ", settings.seed) : "")
            << ") in " << format_duration(load + text + denoise + decode) << '\n';
}

}  // namespace mutoscope::cli
