#include "api/job_facts.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "formats/checksum.h"
#include "formats/frames.h"
#include "formats/integrity.h"
#include "formats/paths.h"
#include "model_files/demo.h"
#include "settings/job_form.h"
#include "settings/table.h"

namespace mutoscope {
namespace {

std::string dumped(const nlohmann::ordered_json& value) {
  return value.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

// `change` gets each row that names files, with each of its paths.
template <typename Owner>
void change_paths(std::span<const Row<Owner>> rows, Owner& owner, const auto& change) {
  for (const Row<Owner>& row : rows) {
    if (!row.names_a_file()) continue;
    row.visit(owner, [&]<typename Field>(Field& field) {
      if constexpr (std::is_same_v<Field, std::string>) {
        if (!field.empty()) change(row, field);
      } else if constexpr (std::is_same_v<Field, std::vector<std::string>>) {
        for (std::string& path : field) change(row, path);
      } else if constexpr (std::is_same_v<Field, std::vector<Keyframe>>) {
        for (Keyframe& keyframe : field) change(row, keyframe.path);
      }
    });
  }
}

// A name that is no path, such as one on Hugging Face, stays as it is.
void make_absolute(std::string& path) {
  std::error_code error;
  if (std::filesystem::exists(path, error)) path = std::filesystem::absolute(path, error);
}

// Weights and very large files are only sampled, since reading them whole would take longer than a short job.
std::string digest_of_contents(const std::string& path, bool holds_weights, const std::stop_token& stop) try {
  constexpr size_t kMostRead = size_t{1} << 30;
  std::vector<std::string> paths{path};
  if (is_folder(path) && !holds_weights) paths = frames_in_folder(path);
  if (is_folder(path) && holds_weights) {
    for (const std::string& name : Folder(path).list()) paths.push_back((Folder(path) / name).path());
  }
  std::string all;
  for (const std::string& one : paths) {
    if (!is_file(one)) continue;
    const File file = File::open(one);
    const size_t size = file.contents().size();
    all += holds_weights || size > kMostRead ? fingerprint_of({&file, 1})
                                             : concat(size, " ", checksum_of(file, size, stop), " ");
  }
  return digest(all);
} catch (const InputError&) {
  return "unreadable";  // The job's own reader says what is wrong.
}

Facts facts_with_files(const Options& options, Request settings) {
  const Request usual;
  std::tie(settings.output, settings.overwrite, settings.save_every, settings.resume, settings.loras) =
      std::tie(usual.output, usual.overwrite, usual.save_every, usual.resume, usual.loras);
  Facts facts;
  const nlohmann::ordered_json form = form_of({options, std::move(settings)});
  for (const auto& [key, value] : form.items()) facts[key] = dumped(value);
  return facts;
}

// Only the values count, so a config may be written out anew.
void add_config(Facts& facts, const std::string& key, const ModelFolder& model, const Folder& folder,
                const std::string& name) try {
  if (!model.has_file(folder, name)) return;
  const File& file = model.held_file(folder, name);
  Json::parse(file);  // This parser bounds the nesting depth.
  const nlohmann::json values = nlohmann::json::parse(file.contents(), nullptr, false);
  facts[key] = digest(values.is_discarded() ? std::string(file.contents()) : values.dump());
} catch (const InputError&) {
  return;  // If the job needs the config, its own reader says what is wrong.
}

// A config that is inferred from the weights is covered by their fingerprint.
Facts configs_of(const ModelFolder& model, const Facts& networks) {
  Facts facts;
  for (const auto& [name, fingerprint] : networks)
    add_config(facts, name + "'s config", model, model.part(name), "config.json");
  if (const std::filesystem::path apart = model.config_file(); !apart.empty())
    add_config(facts, "transformer's config", model, Folder(apart.has_parent_path() ? apart.parent_path() : "."),
               apart.filename());
  return facts;
}

// `mutoscope resume` has no pipeline to bind them to, so the stored job names the pipeline's LoRAs too.
Setup stored_job(Setup job, std::span<const Binding> bound) {
  std::vector<Lora> loras;
  for (const Binding& one : bound) {
    loras.push_back({one.adapter.file, one.strengths, one.experts, one.stages,
                     one.from_frame > 0 ? std::optional(one.from_frame) : std::nullopt, one.adapter.name, one.blocks,
                     one.layers});
  }
  job.request.loras.insert(job.request.loras.begin(), loras.begin(), loras.end());
  for (Lora& lora : job.request.loras) make_absolute(lora.path);
  change_paths(all_settings(), job.request, [](const Setting&, std::string& path) { make_absolute(path); });
  change_paths(all_options(), job.options, [](const Option& option, std::string& path) {
    if (option.name != "model" || !is_built_in(path)) make_absolute(path);
  });
  std::error_code error;
  job.request.output = std::filesystem::absolute(job.request.output, error);
  job.request.resume = false;
  return job;
}

}  // namespace

StateHeader describe_job(const Options& options, const Request& request, const Bindings& loras, size_t bound,
                         const ModelFolder& model, const std::stop_token& stop) {
  const std::span<const Binding> bindings = loras.current();
  Request contents = request;
  change_paths(all_settings(), contents, [&](const Setting& setting, std::string& path) {
    path = digest_of_contents(path, setting.type == SettingType::model_file, stop);
  });
  const Options deciding{.adapter_mode = bindings.empty() ? Options().adapter_mode : options.adapter_mode,
                         .qkv_order = options.qkv_order};
  StateHeader header{.job = dumped(form_of(stored_job({options, request}, bindings.first(bound)))),
                     .settings = facts_with_files(deciding, std::move(contents)),
                     .model = model.fingerprints()};
  if (!bindings.empty()) header.settings["loras"] = text_of(bindings) + loras.digest_of_scales();
  header.model.merge(configs_of(model, header.model));
  header.model["family"] = model.family().name;
  return header;
}

Machine machine_of(const RankContext& context) {
  const Ops& ops = context.ops();
  return {MUTOSCOPE_VERSION,       ops.backend().name(),  ops.backend().device(),  std::string(ops.type_name()),
          context.ranks().count(), context.split().teams, context.split().sequence};
}

Facts facts_of(Request settings, const ModelFolder& model) {
  change_paths(all_settings(), settings, [](const Setting&, std::string& path) { path = "a file"; });
  Facts facts = facts_with_files({}, std::move(settings));
  add_config(facts, "scheduler_config.json", model, model.part("scheduler"), "scheduler_config.json");
  return facts;
}

std::string text_of(std::span<const Binding> bindings) {
  nlohmann::ordered_json list = nlohmann::ordered_json::array();
  for (const Binding& one : bindings) {
    list.push_back({one.adapter.fingerprint, one.strengths, one.experts, one.stages, one.from_frame,
                    one.until_frame.value_or(-1), one.blocks, one.layers});
  }
  return dumped(list);
}

}  // namespace mutoscope
