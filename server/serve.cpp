#include "serve.h"

#include <filesystem>
#include <iostream>

#include "families/registry.h"
#include "formats/paths.h"
#include "guard.h"
#include "log.h"
#include "model_files/downloads.h"
#include "platform/machine.h"
#include "routes.h"
#include "settings/checks.h"
#include "worker.h"

namespace mutoscope::server {
namespace {

// Any job may bring an image, so all parts are fetched.
void download(Config& config, const Observer& observer) {
  Downloads downloads(observer);
  downloads.add_model(config.options, all_parts(), all_families());
  downloads.add_networks_of(config.for_every_job);
  downloads.fetch({}, config.launch.world->everyone().get());
}

void follow(Config& config, const Observer& observer) {
  download(config, observer);
  Worker(config, {}, observer.stop).follow(observer.stop);
}

// A job keeps its own files, so a file that the operator's preset names would be lost on it.
void refuse_default_inputs(const Request& defaults) {
  for (const Setting& setting : all_settings()) {
    if (!setting.names_a_file() || setting.type == SettingType::model_file || !is_set(setting, defaults)) continue;
    throw InputError(concat("the preset has ", setting.name,
                            ", but a server's jobs bring their own files. Take it out of the preset"));
  }
}

// Checks that can fail at once come before the download.
void lead(Config& config, const Observer& observer) {
  if (config.api_key.empty()) config.api_key = environment_variable("MUTOSCOPE_API_KEY");
  if (std::error_code error; !config.lora_folder.empty() && !std::filesystem::is_directory(config.lora_folder, error))
    throw InputError(config.lora_folder + ": is no folder. Give --lora-model-dir the one that holds your LoRAs");
  refuse_default_inputs(config.for_every_job);
  Listener listener(config.ip, static_cast<int>(config.port), config.limits.upload_mib << 20);
  Store store(config.data_folder.empty() ? default_data_folder() : config.data_folder);
  download(config, observer);
  config.launch.model = std::make_shared<ModelFolder>(config.options, all_families());
  std::optional<Worker> worker;
  Intake intake(config, store, store.new_id(), observer.stop,
                [&](const Request& usual) { worker.emplace(config, usual, observer.stop).log_notes(usual); });
  Queue queue(store, intake.model(), config);
  Metrics metrics;
  LoraCatalog loras(config, observer.stop);
  PresetShelf presets(config, store);
  const Routes routes{config, store, queue, intake, loras, presets, metrics};

  log_line(intake.summary());
  if (config.api_key.empty() && !is_loopback(config.ip))
    log_line("warning: whoever can reach ", config.ip, " can make, watch and delete videos. Set --api-key");
  log_line("note: the weights load during the first job, since its size decides how many of them fit in memory");
  const std::shared_ptr<void> listening = listener.start(routes.handlers());
  std::cout << "listening on " << listener.url() << '\n' << std::flush;
  worker.value().lead(queue, store, metrics, observer.stop);
  throw Cancelled("interrupted. Unfinished jobs are kept for the next start");
}

}  // namespace

extern "C" void mutoscope_serve(const Config& given, const Observer& observer) {
  Config config = given;
  config.options.keep_loaded = true;
  config.for_every_job.decode = true;  // A preset may stop at the latents, but a server makes videos.
  if (const std::string usual = config.options.models_dir + "/loras";
      config.lora_folder.empty() && !config.options.models_dir.empty() && is_folder(usual))
    config.lora_folder = usual;
  config.options.lora_model_dir.clear();  // A client's name is only ever looked up in the list of LoRAs.
  config.launch.stays_beside_output = true;
  config.launch.has_rewriter = !config.for_every_job.rewriter.empty();
  config.launch.world->everyone()->rank() == 0 ? lead(config, observer) : follow(config, observer);
}

}  // namespace mutoscope::server
