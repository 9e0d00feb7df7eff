#pragma once

#include <optional>
#include <stop_token>
#include <string>

#include "mutoscope/pipeline.h"

namespace mutoscope::cli {

// All that the command line says.
struct Arguments {
  Options options{.keep_loaded = false};
  Request request;
  bool has_prompt = false;
  std::string prompt_file;
  std::string latents;  // for decode
  std::string filter;   // for bench
  bool dry_run = false;
  bool json = false;
  bool profile = false;
  bool verbose = false;
};

// Each returns the exit status.
using Command = int (*)(const Arguments&, const std::stop_token&);

int generate(const Arguments& arguments, const std::stop_token& stop);
int decode(const Arguments& arguments, const std::stop_token& stop);
int selftest(const Arguments& arguments, const std::stop_token& stop);
int bench(const Arguments& arguments, const std::stop_token& stop);

// Fills `arguments`. Returns nothing if it has printed the help or the version.
std::optional<Command> parse(int argc, char** argv, Arguments& arguments);

}  // namespace mutoscope::cli
