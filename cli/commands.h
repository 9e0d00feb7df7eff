#pragma once

#include <optional>
#include <stop_token>
#include <string>

#include "../server/serve.h"
#include "backends/ops.h"
#include "mutoscope/pipeline.h"
#include "rewriter/rewriter.h"
#include "settings/loras.h"

namespace mutoscope::cli {

// What only the `lora` commands take.
struct ToolArguments {
  std::vector<std::string> files;
  std::optional<std::string> lora_list;
  std::string model;
  std::string tuned;
  std::string dialect;
  std::optional<int64_t> rank;
  std::string save_dtype = "bfloat16";
  std::string device = "cpu";
};

// All that the command line says.
struct Arguments {
  // Whether this process prints: it is alone, or rank 0.
  bool leads() const { return launch.world == nullptr || launch.world->everyone()->rank() == 0; }

  Options options{.lora_model_dir = "."};
  Request request;
  Launch launch;
  bool raw = false;  // for rewrite
  bool has_prompt = false;
  std::string prompt_file;
  std::string latents;  // for decode
  std::string file;     // for info
  std::string filter;   // for bench
  ToolArguments tool;
  server::Config server;
  bool dry_run = false;
  bool json = false;
  bool profile = false;
  bool verbose = false;
};

// Each returns the exit status.
using Command = int (*)(const Arguments&, const std::stop_token&);

int generate(const Arguments& typed, const std::stop_token& stop);
int decode(const Arguments& arguments, const std::stop_token& stop);
int rewrite(const Arguments& arguments, const std::stop_token& stop);
int serve(const Arguments& arguments, const std::stop_token& stop);
int info(const Arguments& arguments, const std::stop_token& stop);
int selftest(const Arguments& arguments, const std::stop_token& stop);
int bench(const Arguments& arguments, const std::stop_token& stop);
int lora_inspect(const Arguments& arguments, const std::stop_token& stop);
int lora_check(const Arguments& arguments, const std::stop_token& stop);
int lora_merge(const Arguments& arguments, const std::stop_token& stop);
int lora_bake(const Arguments& arguments, const std::stop_token& stop);
int lora_convert(const Arguments& arguments, const std::stop_token& stop);
int lora_extract(const Arguments& arguments, const std::stop_token& stop);

// For the commands that work without a pipeline.
Ops ops_of(const Options& options, const std::stop_token& stop);

// Fills `arguments`. Returns nothing if it has printed the help or the version.
std::optional<Command> parse(int argc, char** argv, Arguments& arguments);

}  // namespace mutoscope::cli
