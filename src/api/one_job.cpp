#include "api/one_job.h"

#include <algorithm>
#include "api/requests.h"
#include "api/split_choice.h"
#include "families/registry.h"
#include "formats/safetensors.h"
#include "hub/name.h"
#include "model_files/downloads.h"
#include "model_files/lora_labels.h"

namespace mutoscope {

bool reads_text(const Options& options, const Request& request, const std::stop_token& stop) {
  if (request.inputs.empty() || !request.prompt_changes.empty()) return true;
  const Safetensors given = read_safetensors(File::open(request.inputs));
  if (!given.tensors.contains("prompt_embeds")) return true;
  if (given.tensors.contains("negative_prompt_embeds")) return false;
  const auto is_on_the_hub = [&](const Option& option) { return hub::name_in(option.path(options)).has_value(); };
  if (!hub::name_in(options.model) && std::ranges::none_of(part_options(), is_on_the_hub)) return true;

  // Only the model knows whether these settings use a negative prompt, so the job is planned without the encoder.
  Options outlined = options;
  outlined.backend = "reference";  // This back end touches no device.
  outlined.type = "auto";
  Request tried = request;
  Downloads downloads({.stop = stop});
  downloads.add_model(outlined, parts_to_generate(request, false), all_families());
  downloads.add_networks_of(tried);
  try {
    downloads.fetch_outlines();
    const Plan plan = Pipeline(outlined, Launch{.use = Launch::Use::one_plan}).plan(tried, {.stop = stop}).plan;
    return std::ranges::count(plan.networks, "text_encoder", &Plan::Network::name) > 0;
  } catch (const InputError&) {
    return true;
  }
}

namespace {

// The job is checked while its weights are still outlines. An outline's factors are all zero, so the check leaves out
// the LoRAs that are still to be downloaded.
void check_outlines(const Options& options, Launch launch, Request request, const std::vector<Lora>& typed_loras,
                    const std::stop_token& stop) {
  request.loras = typed_loras;
  const bool lacks_loras =
      std::erase_if(request.loras, [](const Lora& lora) { return hub::name_in(lora.path).has_value(); }) > 0;
  launch.has_outlines = true;
  try {
    Pipeline(options, with_chosen_split(launch, options, request, stop)).check(request, {.stop = stop});
  } catch (const LoraMismatch&) {
    if (!lacks_loras) throw;
  }
}

Options for_one_job(Options options) {
  options.keep_loaded = false;
  return options;
}

}  // namespace

Report run_once(const OneJob& job, const Request& typed, const Observer& observer) {
  Options options = for_one_job(job.options);
  Launch launch = job.launch;
  launch.use = job.only_to_plan ? Launch::Use::one_plan : Launch::Use::one_job;
  launch.answers_user = job.only_to_plan;
  Request request = typed.no_rewrite ? without_rewriter(typed) : typed;

  // The names in `options` and `request` become paths, which are valid as long as `downloads` lives.
  Downloads downloads(job.downloads);
  downloads.add_model(options, parts_to_generate(typed, reads_text(options, request, observer.stop)), all_families());
  downloads.add_networks_of(request);
  const auto check = [&] { check_outlines(options, launch, request, typed.loras, observer.stop); };
  job.only_to_plan ? downloads.fetch_outlines()
                   : downloads.fetch(check, launch.world == nullptr ? nullptr : launch.world->everyone().get());

  // A pipeline that only plans can choose its own split.
  Pipeline pipeline(options, job.only_to_plan ? launch : with_chosen_split(launch, options, request, observer.stop));
  Report report = job.only_to_plan ? pipeline.plan(request, observer) : pipeline.generate(request, observer);
  if (job.only_to_plan) report.download_bytes = downloads.missing_bytes();
  return as_typed(std::move(report), typed, job.only_to_plan);
}

Report as_typed(Report report, const Request& typed, bool is_a_plan) {
  for (size_t i = 0; i < typed.loras.size(); ++i) report.settings.loras.at(i).path = typed.loras[i].path;
  if (!report.settings.rewriter.empty()) report.settings.rewriter = typed.rewriter;
  if (is_a_plan) report.settings.upsampler = typed.upsampler;  // Its outline is about to be removed.
  return report;
}

Report decode_job_once(const OneJob& job, const std::string& latents, const Request& request,
                       const Observer& observer) {
  Options options = for_one_job(job.options);
  Downloads downloads(job.downloads);
  downloads.add_model(options, parts_to_decode(), all_families());
  downloads.fetch([&] { File::open(latents); });
  return Pipeline(options, Launch()).decode(latents, request, observer);
}

Rewritten rewrite_once(const OneJob& job, Request request, RewriteMode mode, const Observer& observer) {
  Downloads downloads(job.downloads);
  downloads.add_network(request.rewriter, "rewriter");
  const auto check = [&] {
    const Options planning{.backend = "reference"};
    rewrite_prompt(planning, *context_for_rewriter(planning, {}), request, {.raw = mode.raw, .only_to_plan = true},
                   {.stop = observer.stop});
  };
  mode.only_to_plan = job.only_to_plan;
  job.only_to_plan ? downloads.fetch_outlines() : downloads.fetch(check);
  return rewrite_prompt(job.options, *context_for_rewriter(job.options, job.launch), request, mode, observer);
}

Report generate_once(const Options& options, const Request& request, const Observer& observer) {
  return run_once({.options = options, .downloads = observer}, request, observer);
}

Report plan_once(const Options& options, const Request& request, const Observer& observer) {
  return run_once({.options = options, .downloads = observer, .only_to_plan = true}, request, observer);
}

Report decode_once(const Options& options, const std::string& latents, const Request& request,
                   const Observer& observer) {
  return decode_job_once({.options = options, .downloads = observer}, latents, request, observer);
}

}  // namespace mutoscope
