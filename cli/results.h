#pragma once

#include <ostream>

#include "commands.h"
#include "progress.h"

// A single video and each take of a batch tell the user the same things.
namespace mutoscope::cli {

// The rewriter's prompt and plan are not part of the JSON, so with --json they go to stderr.
std::ostream& stream_for_rewriter(const Arguments& arguments);
// The observer must not outlive the arguments or the bar.
Observer observer_of(const Arguments& arguments, ProgressBar& bar, const std::stop_token& stop);

// `print_diagnostics` prints what --verbose and --profile ask for.
void print_diagnostics(const Arguments& arguments, const Report& report);
// `print_outcome` says what a run has written.
void print_outcome(const Report& report);

}  // namespace mutoscope::cli
