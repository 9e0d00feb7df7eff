#include "posted_batch.h"

#include <algorithm>

#include "core/text.h"
#include "fields.h"
#include "job_limits.h"
#include "posted_settings.h"
#include "settings/json_settings.h"

namespace mutoscope::server {
namespace {

// A sweep's values are text, as on the command line, where slashes part a LoRA's strengths by step.
std::string swept_text(const ordered_json& value, bool is_a_strength) {
  if (value.is_string()) return value.get<std::string>();
  if (!is_a_strength || !value.is_array()) return text_of(value);
  std::string text;
  for (const ordered_json& strength : value) text += concat(text.empty() ? "" : "/", text_of(strength));
  return text;
}

std::vector<Sweep> read_sweeps(const ordered_json& value) {
  const ordered_json object = value.is_string() ? shallow_json_in(value.get<std::string>()) : value;
  if (!object.is_object()) refuse_field("sweep", R"(sweep must be an object, such as {"cfg_scale": [3, 5]})");
  std::vector<Sweep> sweeps;
  for (const auto& [name, values] : object.items()) {
    const bool is_a_strength = name.starts_with("lora:");
    const Setting* setting = postable_setting(name);
    if (!is_a_strength && (setting == nullptr || setting->type != SettingType::value)) {
      refuse_field("sweep", concat(quote(name), " can't be swept. Name a setting that GET /v1/settings lists and that ",
                                   "is no file, or one of the job's LoRAs, as in lora:ink"));
    }
    if (!values.is_array() || values.empty() || std::ranges::any_of(values, &ordered_json::is_null))
      refuse_field("sweep", concat("the sweep of ", quote(name), " must be a list of one or more values"));
    Sweep& sweep = sweeps.emplace_back(Sweep{name});
    for (const ordered_json& one : values) sweep.values.push_back(swept_text(one, is_a_strength));
  }
  return sweeps;
}

std::vector<std::string> read_prompts(const ordered_json& value) {
  std::vector<std::string> prompts;
  for (const ordered_json& prompt : list_in("prompts", value)) {
    if (!prompt.is_string()) throw InputError("each of prompts must be text");
    prompts.push_back(prompt.get<std::string>());
  }
  if (prompts.empty()) throw InputError("prompts is empty. List one or more, or leave it out");
  return prompts;
}

}  // namespace

std::optional<Batch> take_batch(ordered_json& values, const Limits& limits) {
  const ordered_json count = take_field(values, "batch_count");
  const ordered_json prompts = take_field(values, "prompts");
  const ordered_json sweep = take_field(values, "sweep");
  if (count.is_null() && prompts.is_null() && sweep.is_null()) return std::nullopt;
  Batch batch;
  if (!count.is_null()) as_field("batch_count", [&] { batch.batch_count = whole_number_in("batch_count", count); });
  if (batch.batch_count < 1) refuse_field("batch_count", "batch_count must be 1 or more");
  if (!prompts.is_null()) as_field("prompts", [&] { batch.prompts = read_prompts(prompts); });
  if (!sweep.is_null()) batch.sweeps = read_sweeps(sweep);

  double takes = 1;
  const auto multiply = [&](const char* field, size_t factor) {
    takes *= static_cast<double>(std::max<size_t>(factor, 1));
    check_limit(field, "takes", takes, limits.queue, "--max-queue");
    check_limit(field, "takes", takes, kMostTakes);
  };
  multiply("prompts", batch.prompts.size());
  for (const Sweep& one : batch.sweeps) multiply("sweep", one.values.size());
  multiply("batch_count", batch.batch_count);
  return batch;
}

}  // namespace mutoscope::server
