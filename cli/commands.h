#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string>

#include "../server/serve.h"
#include "backends/ops.h"
#include "mutoscope/batch.h"
#include "mutoscope/pipeline.h"
#include "rewriter/rewriter.h"
#include "settings/job_form.h"
#include "settings/loras.h"

namespace mutoscope::cli {

// Only the `lora` commands take these arguments.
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

// Arguments holds the whole parsed command line.
struct Arguments {
  // Only the leading process prints. A process leads if it is alone or is rank 0.
  bool leads() const { return launch.world == nullptr || launch.world->everyone()->rank() == 0; }

  Options options{.lora_model_dir = "."};
  Request request;
  RowNames typed;  // The user has given these rows of the two above.
  std::string preset;
  std::string from;
  Launch launch;
  bool raw = false;  // Only `rewrite` uses this.
  bool has_prompt = false;
  std::string prompt_file;
  Batch batch;  // Its prompts are still in `prompts_file`.
  std::string prompts_file;
  bool draws_seed = false;
  // If this is set, it gives the setup as if the user had typed these changes too. A preset adapts to them.
  std::function<Setup(const Changes&)> retyped;
  std::string latents;  // Only `decode` uses this.
  std::string file;     // Only `info` uses this.
  std::string filter;   // Only `bench` uses this.
  ToolArguments tool;
  server::Config server;
  std::optional<bool> previews;  // If this is unset, the other preview flags imply it.
  std::string preview_path;
  bool dry_run = false;
  bool json = false;
  bool profile = false;
  bool verbose = false;
};

// Each command returns the exit status.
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

// The commands that work without a pipeline get their Ops here.
Ops ops_of(const Options& options, const std::stop_token& stop);

// `parse` fills `arguments`. It returns nullopt if it has printed the help or the version.
std::optional<Command> parse(int argc, char** argv, Arguments& arguments);

}  // namespace mutoscope::cli
