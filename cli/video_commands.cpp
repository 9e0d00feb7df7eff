#include <algorithm>
#include <iostream>

#include "commands.h"
#include "core/text.h"
#include "formats/safetensors.h"
#include "hub/name.h"
#include "model_files/downloads.h"
#include "model_files/lora_labels.h"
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

bool has_embeddings(const std::string& inputs) {
  return !inputs.empty() && read_safetensors(File::open(inputs)).tensors.contains("prompt_embeds");
}

// Returns the adapters in use: those of the flags, and then those of the prompt, whose tags are removed.
std::vector<LoraArgument> adapters_of(const Arguments& arguments, Request& request) {
  refuse_stray_lora_tags(request);
  std::vector<LoraArgument> loras = arguments.loras;
  if (request.upsampler.empty() && std::ranges::count(loras, Stages::second, &LoraArgument::stages) > 0) {
    throw InputError("--stage-two-lora needs --upsampler. For a run of one stage, use --lora");
  }
  std::ranges::move(take_lora_tags(request.prompt, arguments.lora_folder), std::back_inserter(loras));
  return loras;
}

void check_for_a_prompt(const Arguments& arguments) {
  if (!arguments.has_prompt && arguments.prompt_file.empty() && !arguments.dry_run &&
      !has_embeddings(arguments.request.inputs))
    throw InputError("a prompt is needed, as in -p \"a red circle moving left\"");
}

std::vector<Binding> bindings_of(const Arguments& arguments, Pipeline& pipeline, const Observer& observer) {
  return mutoscope::bindings_of(arguments.loras, [&](const std::string& path) {
    return pipeline.add_adapter(path, {.allow_unmatched = arguments.allow_unmatched}, observer);
  });
}

// Changes each name on Hugging Face into a path, which is valid as long as the result is kept.
std::unique_ptr<Downloads> download(Arguments& arguments, Request& request, const Observer& observer) {
  auto downloads = std::make_unique<Downloads>(observer);
  downloads->add_model(arguments.options, parts_to_generate(request, reads_text(arguments.options, request, observer)));
  downloads->add_network(request.upsampler, "upsampler");
  downloads->add_network(arguments.rewriter, "rewriter");
  // An outline's factors are all zero, so the adapters that are still to come are left out of the check.
  std::vector<LoraArgument> at_hand = arguments.loras;
  std::erase_if(at_hand, [](const LoraArgument& lora) { return hub::name_in(lora.path).has_value(); });
  for (LoraArgument& lora : arguments.loras) downloads->add_network(lora.path, "adapter");
  const auto check = [&] {
    check_for_a_prompt(arguments);
    Arguments tried = arguments;
    tried.loras = at_hand;
    tried.launch.has_outlines = true;
    Pipeline pipeline(tried.options, tried.launch);
    pipeline.bind(bindings_of(tried, pipeline, {.stop = observer.stop}));
    try {
      pipeline.check(request, {.stop = observer.stop});
    } catch (const LoraMismatch&) {
      if (at_hand.size() == arguments.loras.size()) throw;
    }
  };
  World* world = arguments.launch.world;
  arguments.dry_run ? downloads->fetch_outlines()
                    : downloads->fetch(check, world == nullptr ? nullptr : world->everyone().get());
  return downloads;
}

void print_savings(const Report& report) {
  const Report::Cache& cache = report.cache;
  std::cout << "FlowCache reused " << cache.reused_steps << " of " << cache.steps << " steps";
  if (report.settings.kv_budget)
    std::cout << ", and dropped " << cache.dropped_tokens << " tokens in " << cache.compressions
              << (cache.compressions == 1 ? " compression" : " compressions");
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
    std::cout << "wrote " << settings.output << " (" << report.width << "x" << report.height << ", " << frames
              << (frames == 1 ? " frame" : " frames") << (settings.steps ? concat(", seed ", settings.seed) : "")
              << ") in " << format_duration(load + text + denoise + decode) << '\n';
  }
  return 0;
}

// The bar is gone when this returns, and with it any notes that it held.
Report run_job(Pipeline& pipeline, const Arguments& arguments, Request request, const std::stop_token& stop) {
  ProgressBar bar(arguments.leads());
  bar.hold_notes();
  pipeline.bind(bindings_of(arguments, pipeline, bar.observer(stop)));
  if (!arguments.rewriter.empty()) {
    if (has_embeddings(request.inputs))
      throw InputError(request.inputs + ": holds prompt_embeds, so --rewriter would change nothing");
    if (!arguments.dry_run) pipeline.check(request, {.stop = stop});  // before the rewriter's long work
    request.prompt = expanded_prompt(arguments, request, stop);
  }
  return arguments.dry_run ? pipeline.plan(request, bar.observer(stop))
                           : pipeline.generate(request, bar.observer(stop));
}

}  // namespace

int generate(const Arguments& typed, const std::stop_token& stop) {
  Arguments arguments = typed;
  arguments.launch.use = arguments.dry_run ? Launch::Use::one_plan : Launch::Use::one_job;
  Request request = with_output(with_prompt_and_seed(arguments));
  arguments.loras = adapters_of(typed, request);
  Arguments local = arguments;
  ProgressBar download_bar(arguments.leads());
  const auto downloads = download(local, request, download_bar.observer(stop));
  Pipeline pipeline(local.options, arguments.launch);
  check_for_a_prompt(arguments);
  return print_results(arguments, run_job(pipeline, local, request, stop));
}

int decode(const Arguments& arguments, const std::stop_token& stop) {
  Options local = arguments.options;
  ProgressBar download_bar;
  Downloads downloads(download_bar.observer(stop));
  downloads.add_model(local, parts_to_decode());
  downloads.fetch([&] { File::open(arguments.latents); });
  Pipeline pipeline(local);
  ProgressBar bar;
  bar.hold_notes();
  const Report report = pipeline.decode(arguments.latents, with_output(arguments.request), bar.observer(stop));
  return print_results(arguments, report);
}

int serve(const Arguments& arguments, const std::stop_token& stop) {
  if (!has_module("server"))
    throw InputError("this build has no server. Install cpp-httplib and SQLite, and build it again");
  server::Config config = arguments.server;
  config.options = arguments.options;
  config.launch = arguments.launch;
  config.upsampler = arguments.request.upsampler;
  config.allow_unmatched = arguments.allow_unmatched;
  config.no_record = arguments.request.no_record;
  config.verbose = arguments.verbose;
  load_function<server::Entry>("server", "mutoscope_serve")(config, ProgressBar(arguments.leads()).observer(stop));
  return 0;
}

}  // namespace mutoscope::cli
