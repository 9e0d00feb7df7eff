#include "settings/job_form.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "core/nearest.h"
#include "core/text.h"
#include "settings/json_settings.h"
#include "settings/lora_changes.h"
#include "settings/record.h"

namespace mutoscope {
namespace {

using nlohmann::ordered_json;

std::string text_in_lora(const std::string& key, const ordered_json& value) {
  if (!value.is_string()) throw InputError(concat(key, " in loras must be text"));
  return value.get<std::string>();
}

std::vector<double> lora_strengths_in(const ordered_json& value) {
  constexpr const char* kName = "a strength in loras";
  std::vector<double> strengths;
  for (const ordered_json& one :
       list_in(kName, value.is_string() || value.is_array() ? value : ordered_json::array({value})))
    strengths.push_back(number_in(kName, one));
  if (strengths.empty()) throw InputError("a list of strengths in loras is empty. Give one for each step");
  return strengths;
}

Experts experts_in(const ordered_json& value) {
  for (const Experts experts : {Experts::both, Experts::high_noise, Experts::low_noise}) {
    if (value == name_of(experts)) return experts;
  }
  throw InputError("experts in loras must be both, high_noise or low_noise");
}

Stages stages_in(const ordered_json& value) {
  const int64_t stage = whole_number_in("stage in loras", value);
  if (stage != 1 && stage != 2) throw InputError("stage in loras must be 1 or 2");
  return stage == 1 ? Stages::first : Stages::second;
}

void read_lora_key(const std::string& key, const ordered_json& value, Lora& lora) {
  if (key == "name") {
    lora.name = text_in_lora(key, value);
  } else if (key == "path") {
    lora.path = text_in_lora(key, value);
  } else if (key == "strength" || key == "strengths") {
    lora.strengths = lora_strengths_in(value);
  } else if (key == "experts") {
    lora.experts = experts_in(value);
  } else if (key == "stage") {
    lora.stages = stages_in(value);
  } else if (key == "from_frame") {
    lora.from_frame = whole_number_in("from_frame in loras", value);
  } else if (key == "blocks") {
    for (const ordered_json& block : list_in("blocks in loras", value))
      lora.blocks.push_back(whole_number_in("a block in loras", block));
  } else if (key == "layers") {
    for (const ordered_json& layer : list_in("layers in loras", value))
      lora.layers.push_back(text_in_lora("a layer", layer));
  } else if (key == "fingerprint") {
    lora.fingerprint = text_in_lora(key, value);
  } else {
    throw InputError(
        concat(quote(key), " in loras is unknown. Use name, strength, experts, stage, from_frame, blocks or layers"));
  }
}

Lora read_lora(const ordered_json& object) {
  if (!object.contains("name") && !object.contains("path"))
    throw InputError(R"(each of loras needs a name, as in {"name": "ink", "strength": 0.8})");
  if (object.contains("strength") && object.contains("strengths"))
    throw InputError("one of loras has both strength and strengths. Give one");
  Lora lora;
  for (const auto& [key, value] : object.items()) {
    if (!value.is_null()) read_lora_key(key, value, lora);
  }
  if (lora.path.empty()) lora.path = std::exchange(lora.name, "");
  return lora;
}

// A change to `name`, whose value is in `request`, would contradict these settings.
std::vector<std::string_view> displaced_by(std::string_view name, const Request& request) {
  if (name == "sigmas") return {"steps", "scheduler", "flow_shift"};
  if (name == "steps" || name == "scheduler" || name == "flow_shift") return {"sigmas"};
  if (name == "sampling_method" && !request.sampling_method.value_or("").starts_with("euler_a")) return {"eta"};
  if (name == "high_noise_steps") return {"moe_boundary"};
  if (name == "moe_boundary") return {"high_noise_steps"};
  if (name == "attention" && request.attention == "dense")
    return {"attention_error", "attention_density", "attention_blocks"};
  if (name == "attention_error") return {"attention", "attention_density"};
  if (name == "attention_density") return {"attention", "attention_error"};
  if (name == "cache_mode" && request.cache_mode == "none")
    return {"cache_threshold", "cache_warmup", "kv_budget", "kv_queries"};
  if (name == "ref_videos") return {"ref_video_strengths"};
  return {};
}

template <typename Owner>
void copy_field(const Row<Owner>& row, const Owner& from, Owner& to) {
  std::visit([&](auto field) { to.*field = from.*field; }, row.field);
}

[[noreturn]] void refuse_unknown_key(const std::string& key) {
  std::vector<std::string> names;
  for (const Setting& setting : all_settings()) names.emplace_back(setting.name);
  for (const Option& option : all_options()) names.emplace_back(option.name);
  const std::optional<std::string> meant = nearest(key, names);
  throw InputError(concat(quote(key), " is not a setting", meant ? concat(". Did you mean ", *meant, "?") : ""));
}

}  // namespace

Changes read_form(const ordered_json& form) {
  if (!form.is_object()) throw InputError(R"(the settings must be a JSON object, such as {"steps": 20})");
  Changes changes;
  auto& [options, request] = changes.values;
  for (const auto& [key, value] : form.items()) {
    if (value.is_null()) continue;
    if (key == "loras") {
      request.loras = read_loras(value);
    } else if (const Setting* setting = find_setting(key)) {
      read_setting(request, *setting, value);
    } else if (const Option* option = find_option(key)) {
      read_option(options, *option, value);
    } else {
      refuse_unknown_key(key);
    }
    changes.names.insert(key);
  }
  return changes;
}

ordered_json form_of(const Setup& setup) {
  ordered_json form = changed_rows_of(setup.options, setup.request);
  if (!setup.request.loras.empty()) form["loras"] = written_loras(setup.request.loras);
  return form;
}

Setup changed(Setup base, const Changes& changes) {
  const auto& [options, request] = changes.values;
  for (const std::string& name : changes.names) {
    for (const std::string_view other : displaced_by(name, request))
      copy_field(setting_named(other), Request(), base.request);
  }
  for (const std::string& name : changes.names) {
    const Setting* setting = find_setting(name);
    if (setting == nullptr) copy_field(option_named(name), options, base.options);
    if (setting != nullptr && setting->type != SettingType::lora) copy_field(*setting, request, base.request);
  }
  change_loras(base.request.loras, request.loras);
  return base;
}

std::vector<Lora> read_loras(const ordered_json& list) {
  std::vector<Lora> loras;
  for (const ordered_json& object : list_in("loras", list)) loras.push_back(read_lora(object));
  return loras;
}

ordered_json written_loras(const std::vector<Lora>& loras) {
  ordered_json list = ordered_json::array();
  for (const Lora& lora : loras) {
    ordered_json object{{"name", lora.name.empty() ? lora.path : lora.name}};
    if (!lora.name.empty()) object["path"] = lora.path;
    object["strength"] = lora.strengths.size() == 1 ? ordered_json(lora.strengths[0]) : ordered_json(lora.strengths);
    if (lora.experts != Experts::both) object["experts"] = name_of(lora.experts);
    if (lora.stages != Stages::both) object["stage"] = lora.stages == Stages::first ? 1 : 2;
    if (lora.from_frame) object["from_frame"] = *lora.from_frame;
    if (!lora.blocks.empty()) object["blocks"] = lora.blocks;
    if (!lora.layers.empty()) object["layers"] = lora.layers;
    if (!lora.fingerprint.empty()) object["fingerprint"] = lora.fingerprint;
    list.push_back(std::move(object));
  }
  return list;
}

}  // namespace mutoscope
