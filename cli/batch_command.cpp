#include "batch_command.h"

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "batch/run_batch.h"
#include "batch/swept_rows.h"
#include "batch_flags.h"
#include "progress.h"
#include "report.h"
#include "results.h"
#include "settings/message.h"

namespace mutoscope::cli {
namespace {

std::string title_of(const Take& take) { return concat("take ", take.number, " (", take.label, ")"); }
std::string counted_takes(int64_t count) { return concat(count, count == 1 ? " take" : " takes"); }

int64_t failures_in(const BatchReport& batch) {
  return std::ranges::count_if(batch.takes, [](const TakeResult& take) { return take.error.has_value(); });
}

// A take is reported as the same job alone would be.
Arguments arguments_of(Arguments arguments, const Take& take) {
  arguments.options = take.setup.options;
  arguments.request = take.setup.request;
  return arguments;
}

void print_take(const Arguments& arguments, const TakeResult& take) {
  if (take.error) {
    std::cerr << concat("mutoscope: ", title_of(take.take), " failed: ", take.error->text(), "\n");
  } else if (take.was_made_before) {
    if (!arguments.json) std::cout << "kept " << take.report->settings.output << ", which the stopped batch made\n";
  } else if (!arguments.dry_run) {
    print_diagnostics(arguments_of(arguments, take.take), *take.report);
    if (!arguments.json) print_outcome(*take.report);
  }
  std::cout << std::flush;
}

double seconds_of(const Report::Seconds& seconds) {
  return seconds.load + seconds.text + seconds.denoise + seconds.decode;
}

// The total counts each take's loading, since that depends on the memory that will be free.
std::optional<double> estimate_for(const BatchReport& batch) {
  double seconds = 0;
  for (const TakeResult& take : batch.takes) {
    if (!take.report || take.report->refusal) continue;
    if (!take.report->estimate) return std::nullopt;
    seconds += seconds_of(*take.report->estimate);
  }
  return seconds;
}

void print_batch_plan(const Arguments& arguments, const BatchReport& batch) {
  const TakeResult& first = *std::ranges::find_if(batch.takes, [](const TakeResult& take) { return !take.error; });
  std::cout << "This is the plan of " << title_of(first.take) << ".\n" << first.report->summary << "\n\n";
  print_plan(std::cout, arguments_of(arguments, first.take), *first.report);
  std::cout << '\n';
  for (const TakeResult& take : batch.takes) {
    std::cout << title_of(take.take) << ": ";
    if (take.error || take.report->refusal) {
      std::cout << "would fail: " << (take.error ? take.error : take.report->refusal)->text() << '\n';
      continue;
    }
    std::cout << take.take.setup.request.output;
    if (take.report->estimate) std::cout << ", about " << format_roughly(seconds_of(*take.report->estimate));
    std::cout << '\n';
  }
  std::cout << "\nThe batch has " << counted_takes(std::ssize(batch.takes)) << '.';
  if (const std::optional<double> seconds = estimate_for(batch))
    std::cout << " It needs about " << format_roughly(*seconds) << " in all, or less if the model stays loaded.";
  std::cout << '\n';
}

void print_batch_as_json(const Arguments& arguments, const BatchReport& batch) {
  nlohmann::ordered_json object;
  for (const auto& [take, report, error, was_made_before] : batch.takes) {
    nlohmann::ordered_json entry{{"n", take.number}, {"label", take.label}, {"seed", take.setup.request.seed}};
    if (error) {
      entry["error"] = error->text();
    } else if (was_made_before) {
      entry.update({{"made_before", true}, {"frames", report->frames}, {"output", report->settings.output}});
    } else {
      entry.update(report_as_json(arguments_of(arguments, take), *report));
    }
    object["takes"].push_back(std::move(entry));
  }
  object["failed"] = failures_in(batch);
  if (arguments.dry_run) {
    const std::optional<double> seconds = estimate_for(batch);
    object["estimate"] = seconds ? nlohmann::ordered_json{{"total", *seconds}} : nlohmann::ordered_json();
  } else if (batch.grid_error) {
    object["grid_error"] = batch.grid_error->text();
  } else if (!arguments.batch.grid.empty()) {
    object["grid"] = arguments.batch.grid;
  }
  print_json(object);
}

void print_failures(const BatchReport& batch) {
  if (batch.grid_error) std::cerr << concat("mutoscope: ", batch.grid_error->text(), "\n");
  std::string failed;
  for (const TakeResult& take : batch.takes) {
    if (take.error) failed += concat(failed.empty() ? "" : ", ", take.take.number);
  }
  if (failed.empty()) return;
  std::cerr << concat("mutoscope: ", failures_in(batch), " of ", counted_takes(std::ssize(batch.takes)),
                      " failed: ", failures_in(batch) == 1 ? "take " : "takes ", failed, "\n");
}

// Standard output comes last, since mpirun can mix a long line of it with what follows on stderr.
void print_batch(const Arguments& arguments, const BatchReport& batch) {
  print_failures(batch);
  if (arguments.json) {
    print_batch_as_json(arguments, batch);
  } else if (arguments.dry_run) {
    print_batch_plan(arguments, batch);
  } else if (!arguments.batch.grid.empty() && !batch.grid_error) {
    std::cout << "wrote " << arguments.batch.grid << " (a grid of " << counted_takes(std::ssize(batch.takes)) << ")\n";
  }
}

BatchJob batch_job_of(const Arguments& arguments, const Request& request, const Observer& downloads) {
  BatchJob job{{arguments.options, arguments.launch, downloads, arguments.dry_run},
               request,
               batch_of(arguments),
               {arguments.prompt_file, arguments.prompts_file, arguments.preset, arguments.from}};
  const auto is_of_prompts = [](const Sweep& sweep) { return swept_row(sweep.name).setting == find_setting("prompt"); };
  if (!job.batch.prompts.empty() || std::ranges::any_of(job.batch.sweeps, is_of_prompts))
    job.job.launch.lacks_prompt = false;
  if (!arguments.retyped) return job;
  job.revised = [&arguments, &request](const Changes& swept) {
    Setup setup = arguments.retyped(swept);
    if (!swept.names.contains("seed")) setup.request.seed = request.seed;
    setup.request.output = request.output;
    setup.request.overwrite = request.overwrite;
    return setup;
  };
  return job;
}

}  // namespace

int generate_takes(const Arguments& arguments, const Request& request, const std::stop_token& stop) {
  ProgressBar download_bar(arguments.leads());
  // Each take gets a new bar in the same place, which the observer points at.
  std::optional<ProgressBar> bar(arguments.leads());
  int64_t finished = 0;
  const auto on_start = [&](const Take& take, int64_t count) {
    bar->hold_notes();
    if (arguments.leads()) std::cerr << concat("take ", take.number, " of ", count, ": ", take.label, "\n");
  };
  const auto on_finish = [&](const TakeResult& take) {
    bar.emplace(arguments.leads());
    finished += take.error ? 0 : 1;
    if (arguments.leads()) print_take(arguments, take);
  };
  BatchReport batch;
  try {
    batch = run_batch(batch_job_of(arguments, request, download_bar.observer(stop)), observer_of(arguments, *bar, stop),
                      {on_start, on_finish});
  } catch (const Cancelled& stopped) {
    if (arguments.dry_run) throw;
    throw Cancelled(message(stopped.message(), ".\nThe batch has ", finished,
                            finished == 1 ? " finished take" : " finished takes",
                            ". To go on with the whole batch, just run the same command again",
                            arguments.draws_seed ? concat(", with -s ", request.seed) : ""));
  }
  if (!arguments.leads()) return 0;  // A failure here would stop rank 0, whose status the others take.
  print_batch(arguments, batch);
  return failures_in(batch) > 0 || batch.grid_error ? 1 : 0;
}

}  // namespace mutoscope::cli
