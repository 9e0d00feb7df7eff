#include "batch/take_group.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/requests.h"
#include "api/split_choice.h"
#include "batch/attempts.h"
#include "families/registry.h"
#include "hub/name.h"
#include "model_files/lora_labels.h"
#include "settings/job_form.h"

namespace mutoscope {
namespace {

Request request_to_run(const TakeResult& take) {
  const Request& typed = take.take.setup.request;
  return typed.no_rewrite ? without_rewriter(typed) : typed;
}

template <typename AnyRequest>
auto network_paths_in(AnyRequest& request) {
  std::vector<decltype(&request.upsampler)> paths;
  for (const Setting& setting : all_settings()) {
    if (setting.type == SettingType::model_file) paths.push_back(&setting.path(request));
  }
  for (auto& lora : request.loras) paths.push_back(&lora.path);
  return paths;
}

std::string networks_key(const Request& request) {
  std::string key;
  for (const std::string* path : network_paths_in(request)) key += *path + '\0';
  return key;
}

// Takes that differ only in their seeds and outputs have the same plan, and the same mistakes.
std::string plan_key(Request request) {
  request.seed = 0;
  request.output.clear();
  return form_of({.request = std::move(request)}).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

// With `one_job`, LoRAs are held as they are for a job alone, and so the plans are the same.
TakeGroup::TakeGroup(OneJob job, std::span<TakeResult> takes, std::stop_token stop)
    : job_(std::move(job)), takes_(takes), stop_(std::move(stop)), downloads_(job_.downloads, job_.options.models_dir) {
  Launch& launch = job_.launch;
  launch.use = job_.only_to_plan ? Launch::Use::one_plan : Launch::Use::one_job;
  launch.answers_user = job_.only_to_plan;
  launch.reuses_prompts = takes.size() > 1;
  launch.has_rewriter = !is_alone() && std::ranges::any_of(takes, [](const TakeResult& take) {
    return is_to_be_rewritten(take.take.setup.request);
  });
}

std::vector<TakeResult*> TakeGroup::pending() const {
  std::vector<TakeResult*> takes;
  for (TakeResult& take : takes_) {
    if (!take.error) takes.push_back(&take);
  }
  return takes;
}

void TakeGroup::fail_all(const Message& error) {
  for (TakeResult* take : pending()) take->error = error;
}

void TakeGroup::check(const NoteSink& note) {
  try {
    download();
    check_each(note);
  } catch (const InputError& error) {
    if (!is_alone()) throw;  // The other ranks may be waiting for this one.
    fail_all(error.message());
  }
  close();  // The first take gets a new pipeline, whose notes nobody has heard.
}

void TakeGroup::download() {
  PartNames parts;
  for (TakeResult* take : pending()) {
    const Request request = request_to_run(*take);
    take->error = failure_of(world(), stop_, [&](const std::stop_token& stop) {
      const bool needs_text = parts.contains("text_encoder") || reads_text(job_.options, request, stop);
      if (const std::string key = networks_key(request); !networks_.contains(key)) {
        // A name that doesn't exist must leave nothing among the group's downloads.
        Request trial = request;
        if (takes_.size() > 1) Downloads({.stop = stop}, job_.options.models_dir).add_networks_of(trial);
        downloads_.add_networks_of(networks_[key] = request);
      }
      parts.merge(parts_to_generate(request, needs_text));
    });
  }
  if (pending().empty()) return;
  const auto add_model = [&](const std::stop_token&) { downloads_.add_model(job_.options, parts, all_families()); };
  if (const std::optional<Message> error = failure_of(world(), stop_, add_model)) return fail_all(*error);
  job_.only_to_plan ? downloads_.fetch_outlines()
                    : downloads_.fetch([this] { check_outlines(); }, world().everyone().get());

  // Ranks can't give up opening a pipeline together, so each first tries on its own.
  const auto open_alone = [&](const std::stop_token&) { Pipeline(job_.options, Launch{.use = Launch::Use::one_plan}); };
  if (const std::optional<Message> error = is_alone() ? std::nullopt : failure_of(world(), stop_, open_alone))
    fail_all(*error);
}

// A large download starts once any take has passed. An outline's factors are all zero, so the check leaves out the
// LoRAs that are still to be downloaded.
void TakeGroup::check_outlines() {
  Launch launch = job_.launch;
  launch.has_outlines = true;
  std::map<std::string, std::optional<Message>> errors;
  for (const TakeResult* take : pending()) {
    const auto [entry, is_new] = errors.try_emplace(plan_key(take->take.setup.request));
    if (!is_new) continue;
    Request request = local_request(*take);
    request.loras = take->take.setup.request.loras;
    const bool lacks_loras =
        std::erase_if(request.loras, [](const Lora& lora) { return hub::name_in(lora.path).has_value(); }) > 0;
    Pipeline& pipeline = pipeline_for(with_chosen_split(launch, job_.options, request, stop_));
    entry->second = failure_of(world(), stop_, [&](const std::stop_token& stop) {
      try {
        pipeline.check(request, {.stop = stop});
      } catch (const LoraMismatch&) {
        if (!lacks_loras) throw;
      }
    });
    if (!entry->second) return close();
  }
  throw InputError(*errors.at(plan_key(pending()[0]->take.setup.request)));
}

// Each take's split is chosen now, while the memory is as free as it would be for that job alone.
void TakeGroup::check_each(const NoteSink& note) {
  std::map<std::string, const TakeResult*> checked;
  for (TakeResult* take : pending()) {
    const Request request = local_request(*take);
    const TakeResult& first = *checked.try_emplace(plan_key(request), take).first->second;
    const int64_t number = take->take.number;
    if (&first != take) {
      launches_[number] = launches_.at(first.take.number);
      take->error = first.error;
      take->report = first.report;
      if (take->report)
        std::tie(take->report->settings.seed, take->report->settings.output) = std::tie(request.seed, request.output);
      continue;
    }
    // A pipeline that only plans can choose its own split.
    launches_[number] = job_.only_to_plan ? job_.launch : with_chosen_split(job_.launch, job_.options, request, stop_);
    Pipeline& pipeline = pipeline_for(launches_[number]);
    take->error = failure_of(world(), stop_, [&](const std::stop_token& stop) {
      if (!job_.only_to_plan) return pipeline.check(request, {.stop = stop});
      take->report =
          as_typed(pipeline.plan(request, {.stop = stop, .on_message = note}), take->take.setup.request, true);
      take->report->download_bytes = downloads_.missing_bytes();
    });
    if (take->error) take->report.reset();
  }
}

Request TakeGroup::local_request(const TakeResult& take) const {
  Request request = request_to_run(take);
  const auto local = network_paths_in(networks_.at(networks_key(request)));
  for (size_t i = 0; std::string* path : network_paths_in(request)) *path = *local[i++];
  return request;
}

Pipeline& TakeGroup::pipeline_for(const Launch& launch) {
  if (!pipeline_ || launch.teams != opened_for_.teams || launch.sequence_ranks != opened_for_.sequence_ranks) {
    pipeline_.emplace(job_.options, launch);
    opened_for_ = launch;
  }
  return *pipeline_;
}

void TakeGroup::make(TakeResult& take, const Observer& observer) {
  const Launch& launch = launches_.at(take.take.number);
  if (!is_alone()) pipeline_for(launch);  // Ranks can't form groups during work that may be given up.
  take.error = failure_of(world(), stop_, [&](const std::stop_token& stop) {
    Observer own = observer;
    own.stop = stop;
    take.report = as_typed(pipeline_for(launch).generate(local_request(take), own), take.take.setup.request, false);
  });
  if (take.error) take.report.reset();
}

}  // namespace mutoscope
