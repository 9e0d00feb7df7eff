#include "taken_settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/media.h"
#include "engine/recipe.h"
#include "model_files/model_folder.h"
#include "settings/json_settings.h"

namespace mutoscope::server {
namespace {

// A family lists the settings that any of its models takes. So this model is asked: if it refuses `setting` with this
// value, it has no use for that setting or for its dependants.
struct Probe {
  std::string_view setting;
  nlohmann::ordered_json value;
  std::vector<std::string_view> dependants;
};

// A model refuses a setting before it opens the setting's file, so a probe needs no real one.
constexpr const char* kNoFile = "/dev/null/none";

std::vector<Probe> all_probes() {
  const auto no_files = nlohmann::ordered_json::array({kNoFile});
  return {{"fps", 7},
          {"cfg_scale", 2, {"negative_prompt"}},
          {"sampling_method", "unipc", {"scheduler", "eta"}},
          {"causal", true, {"chunk_frames", "kv_window", "kv_sink", "kv_positions"}},
          {"init_image", kNoFile, {"image_crf"}},
          {"end_image", kNoFile},
          {"init_video", kNoFile, {"strength", "mask"}},
          {"control_video", kNoFile, {"vace_strength"}},
          {"window_overlap", 1, {"window_frames"}},
          {"ref_images", no_files, {"ref_image_size", "ref_audios"}},
          {"ref_videos", no_files, {"ref_video_strengths", "ref_video_audios"}},
          {"cache_mode", "flowcache", {"cache_threshold", "cache_warmup", "kv_budget", "kv_queries"}}};
}

bool lacks_transformer_for(const ModelFolder& model, const Request& request) {
  const std::string subfolder = model.family().transformer_for(request);
  return subfolder != "transformer" && !model.is_replaced("transformer") && !model.checkpoint_if_readable(subfolder);
}

// A transformer's label may say that it was trained for other inputs.
bool suits_label(const Recipe& recipe, Request request) try {
  recipe.identify({}, request, [](const Message&) {});
  return true;
} catch (const InputError&) {
  return false;
}

bool refuses(const ModelFolder& model, const Recipe& recipe, const Request& plain, const Probe& probe) {
  Request request = plain;
  read_setting(request, setting_named(probe.setting), probe.value);
  if (lacks_transformer_for(model, request) || (suits_label(recipe, plain) && !suits_label(recipe, request)))
    return true;
  MediaReader media(0, true, {});
  try {
    recipe.read_job(request, {model, true, media, [](const Message&) {}});
    return false;
  } catch (const InputError& error) {
    return std::ranges::count(error.message().parts, probe.setting, &Message::Part::setting) > 0;
  }
}

// Some settings need a network that the operator has to give.
bool is_offered(const Setting& setting, const Config& config) {
  const Request& operators = config.for_every_job;
  if (setting.group == SettingGroup::experts) return expert_count(config) == 2;
  if (setting.group == SettingGroup::stages) return !operators.upsampler.empty();
  if (setting.group == SettingGroup::rewriting) return !operators.rewriter.empty();
  return setting.name != "no_record" || !operators.no_record;
}

}  // namespace

std::vector<const Setting*> taken_settings(const Config& config, const Request& usual) {
  const ModelFolder& model = *config.launch.model;
  const std::unique_ptr<Recipe> recipe = model.family().recipe(model);
  Request plain{.causal = usual.causal};
  if (!usual.init_image.empty()) plain.init_image = kNoFile;
  if (!usual.end_image.empty()) plain.end_image = kNoFile;
  if (!usual.ref_images.empty()) plain.ref_images = {kNoFile};

  std::vector<std::string_view> refused;
  for (const Probe& probe : all_probes()) {
    if (!model.family().takes(setting_named(probe.setting)) || !refuses(model, *recipe, plain, probe)) continue;
    refused.push_back(probe.setting);
    refused.insert(refused.end(), probe.dependants.begin(), probe.dependants.end());
  }
  std::vector<const Setting*> taken;
  for (const Setting& setting : all_settings()) {
    const bool is_for_clients = setting.type == SettingType::value || setting.is_uploaded();
    if (is_for_clients && model.family().takes(setting) && is_offered(setting, config) &&
        std::ranges::count(refused, setting.name) == 0)
      taken.push_back(&setting);
  }
  return taken;
}

int64_t expert_count(const Config& config) {
  const ModelFolder& model = *config.launch.model;
  return std::ssize(model.family().recipe(model)->experts());
}

}  // namespace mutoscope::server
