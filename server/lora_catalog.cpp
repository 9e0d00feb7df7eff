#include "lora_catalog.h"

#include "adapters.h"
#include "api/job_transformer.h"
#include "client_errors.h"
#include "log.h"
#include "model_files/lora_target.h"
#include "planners.h"
#include "refusal.h"

namespace mutoscope::server {

LoraCatalog::LoraCatalog(const Config& config, std::stop_token stop)
    : config_(config),
      model_(*config.launch.model),
      stop_(std::move(stop)),
      recipe_(model_.family().recipe(model_)),
      context_(for_planning(config.options), {}),
      networks_(model_, context_.ops(), context_.ranks()),
      bindings_(model_, *recipe_, networks_, "immediately") {
  bindings_.use_transformer(first_transformer(model_));
  first_reading_ = std::jthread([this](const std::stop_token& ended) {
    try {
      read_entries(ended);
    } catch (const std::exception& error) {
      if (!ended.stop_requested()) log_line("warning: the LoRAs could not be listed: ", error.what());
    }
  });
}

ordered_json LoraCatalog::read_entries(const std::stop_token& stop) {
  const AdapterList list(config_);
  const std::scoped_lock lock(mutex_);
  std::map<std::string, ordered_json> present;
  ordered_json entries = ordered_json::array();
  for (const std::string& name : list.names()) {
    if (stop.stop_requested()) refuse_while_stopping();
    const std::string version = list.version_of(name);
    const auto known = known_.find(version);
    present[version] = known != known_.end() ? known->second : examine(list.path_of(name));
    entries.push_back({{"name", name}});
    entries.back().update(present[version]);
  }
  known_ = std::move(present);
  return entries;
}

ordered_json LoraCatalog::examine(const std::string& path) {
  ordered_json entry{{"fits", true}, {"reason", nullptr}, {"for", nullptr}, {"experts", nullptr}};
  const AdapterReading reading{.headers_only = true};
  try {
    const AdapterFile file = read_or_identify(path, reading, model_.families());
    const LoraTarget target = LoraTarget::of(file, model_.families());
    entry["for"] = target.title;
    if (target.expert) entry["experts"] = target.expert->value == Expert::high_noise ? "high_noise" : "low_noise";
    bindings_.remove(
        bindings_.add(file, {.allow_unmatched = config_.options.allow_unmatched}, reading, [](const Message&) {}));
  } catch (const Error& error) {
    entry["fits"] = false;
    entry["reason"] = for_clients(error.message(), config_, "");
  }
  return entry;
}

}  // namespace mutoscope::server
