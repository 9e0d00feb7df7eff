#include "settings/record.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>

#include "core/text.h"
#include "formats/json.h"
#include "hub/name.h"
#include "settings/part_fields.h"

namespace mutoscope {
namespace {

using nlohmann::ordered_json;

// Videos get shared, and a path would tell of the user's folders.
std::string public_name_of(const std::string& path) {
  if (std::string name = hub::name_of_cached(path); !name.empty()) return name;
  std::error_code error;
  return (std::filesystem::absolute(path, error) / "").lexically_normal().parent_path().filename();
}

ordered_json adapter_of(const Binding& binding) {
  const Adapter& adapter = binding.adapter;
  ordered_json object{{"name", adapter.name},
                      {"strengths", binding.strengths.empty() ? std::vector{adapter.strength} : binding.strengths}};
  if (binding.experts != Experts::both) object["experts"] = name_of(binding.experts);
  if (binding.stages != Stages::both) object["stage"] = binding.stages == Stages::first ? 1 : 2;
  if (binding.from_frame > 0) object["from_frame"] = binding.from_frame;
  if (binding.until_frame) object["until_frame"] = *binding.until_frame;
  return object;
}

// Calls `visit(name, field)` for each setting, in the order in which they are printed.
template <typename AnyRequest, typename Visit>
void for_each_setting(AnyRequest& request, const Visit& visit) {
  visit("prompt", request.prompt);
  visit("negative_prompt", request.negative_prompt);
  visit("seed", request.seed);
  visit("width", request.width);
  visit("height", request.height);
  visit("frames", request.frames);
  visit("fps", request.fps);
  visit("steps", request.steps);
  visit("high_noise_steps", request.high_noise_steps);
  visit("moe_boundary", request.moe_boundary);
  visit("cfg_scale", request.cfg_scale);
  visit("high_noise_cfg_scale", request.high_noise_cfg_scale);
  visit("flow_shift", request.flow_shift);
  visit("sampling_method", request.sampling_method);
  visit("sigmas", request.sigmas);
  visit("audio_cfg_scale", request.audio_cfg_scale);
  visit("stg_scale", request.stg_scale);
  visit("stg_blocks", request.stg_blocks);
  visit("modality_scale", request.modality_scale);
  visit("guidance_rescale", request.guidance_rescale);
  visit("upsampler", request.upsampler);
  visit("stage_two_sigmas", request.stage_two_sigmas);
  visit("causal", request.causal);
  visit("chunk_frames", request.chunk_frames);
  visit("kv_window", request.kv_window);
  visit("kv_sink", request.kv_sink);
  visit("kv_positions", request.kv_positions);
  visit("prompt_changes", request.prompt_changes);
  visit("init_image", request.init_image);
  visit("end_image", request.end_image);
  visit("fit", request.fit);
  visit("image_crf", request.image_crf);
  visit("prefix_video", request.prefix_video);
  visit("cache_mode", request.cache_mode);
  visit("cache_threshold", request.cache_threshold);
  visit("cache_warmup", request.cache_warmup);
  visit("kv_budget", request.kv_budget);
  visit("kv_queries", request.kv_queries);
  visit("inputs", request.inputs);
  visit("no_record", request.no_record);
}

constexpr auto kFileSettings = std::to_array({"upsampler", "init_image", "end_image", "prefix_video", "inputs"});

// Null for a field that is not set.
template <typename Value>
ordered_json written(const std::optional<Value>& field) {
  return field ? ordered_json(*field) : ordered_json();
}
template <typename Value>
ordered_json written(const std::vector<Value>& field) {
  return field.empty() ? ordered_json() : ordered_json(field);
}
ordered_json written(const std::string& field) { return field.empty() ? ordered_json() : ordered_json(field); }
ordered_json written(bool field) { return field ? ordered_json(true) : ordered_json(); }
ordered_json written(uint64_t field) { return field; }
ordered_json written(const std::vector<PromptChange>& field) {
  ordered_json list;
  for (const auto& [frame, prompt] : field) list.push_back({{"frame", frame}, {"prompt", prompt}});
  return list;
}

// A form has only text, so text stands for the number, the truth or the list that it spells.
ordered_json spelled_by(const ordered_json& value) {
  if (!value.is_string()) return value;
  constexpr int kDeepest = 4;
  const auto is_shallow = [](int depth, ordered_json::parse_event_t, ordered_json&) { return depth <= kDeepest; };
  return ordered_json::parse(value.get_ref<const std::string&>(), is_shallow, false);
}

// A client's arithmetic makes 5.0 of 5. From 2^53 on, such a number may have lost digits.
ordered_json whole_if_it_is(const ordered_json& value) {
  if (!value.is_number_float()) return value;
  const auto number = value.get<double>();
  return number == std::trunc(number) && std::abs(number) < 0x1p53 ? ordered_json(std::llround(number)) : value;
}

void require(bool holds, std::string_view name, std::string_view kind) {
  if (!holds) throw InputError(concat(name, " must be ", kind));
}

void read(std::string_view name, const ordered_json& value, std::string& field) {
  const bool is_a_count = name == "kv_queries" && value.is_number_integer();
  require(value.is_string() || is_a_count, name, "text");
  field = is_a_count ? value.dump() : value.get<std::string>();
}

void read(std::string_view name, const ordered_json& value, bool& field) {
  require(spelled_by(value).is_boolean(), name, "true or false");
  field = spelled_by(value).get<bool>();
}

void read(std::string_view name, const ordered_json& value, double& field) { field = number_in(name, value); }
void read(std::string_view name, const ordered_json& value, int64_t& field) { field = whole_number_in(name, value); }

// The seed. A negative one is drawn at random.
void read(std::string_view name, const ordered_json& value, uint64_t& field) {
  const ordered_json seed = whole_if_it_is(spelled_by(value));
  require(seed.is_number_integer(), name, "a whole number of at most 64 bits");
  field = seed.is_number_unsigned() || seed.get<int64_t>() >= 0 ? seed.get<uint64_t>() : std::random_device()();
}

void read(std::string_view name, const ordered_json& value, PromptChange& field) {
  require(value.size() == 2 && value.contains("frame") && value.contains("prompt"), name,
          R"(a list of objects such as {"frame": 48, "prompt": "it lies down"})");
  read(concat("a frame in ", name), value["frame"], field.frame);
  read(concat("a prompt in ", name), value["prompt"], field.prompt);
}

template <typename Value>
void read(std::string_view name, const ordered_json& value, std::optional<Value>& field) {
  read(name, value, field.emplace());
}

template <typename Value>
void read(std::string_view name, const ordered_json& value, std::vector<Value>& field) {
  field.clear();
  for (const ordered_json& item : list_in(name, value)) read(name, item, field.emplace_back());
}

}  // namespace

double number_in(std::string_view name, const ordered_json& value) {
  require(spelled_by(value).is_number(), name, "a number");
  return spelled_by(value).get<double>();
}

int64_t whole_number_in(std::string_view name, const ordered_json& value) {
  const ordered_json number = whole_if_it_is(spelled_by(value));
  require(number.is_number_integer(), name, "a whole number");
  require(!number.is_number_unsigned() || number.get<int64_t>() >= 0, name, "smaller");
  return number.get<int64_t>();
}

ordered_json list_in(std::string_view name, const ordered_json& value) {
  ordered_json list = spelled_by(value);
  if (!list.is_array() && value.is_string()) list = spelled_by("[" + value.get<std::string>() + "]");
  require(list.is_array(), name, "a list");
  return list;
}

bool read_setting(Request& request, std::string_view name, const ordered_json& value) {
  bool known = false;
  for_each_setting(request, [&](std::string_view own_name, auto& field) {
    if (own_name != name) return;
    known = true;
    read(name, value, field);
  });
  return known;
}

bool is_a_setting(std::string_view name) {
  const Request any;
  bool known = false;
  for_each_setting(any, [&](std::string_view own_name, const auto&) { known = known || own_name == name; });
  return known;
}

bool names_a_file(std::string_view setting) { return std::ranges::count(kFileSettings, setting) > 0; }

ordered_json settings_of(const Options& options, const Request& request) {
  ordered_json settings = ordered_json::object();
  // With a transformer given, the default is no part of the job.
  if (options.diffusion_model.empty() || options.model != Options().model) settings["model"] = options.model;
  for (const PartField& field : kPartFields) {
    if (!(options.*field.path).empty()) settings[field.key] = options.*field.path;
  }
  // An empty prompt is a prompt too. A request with no steps only decodes.
  if (request.steps) settings.update({{"prompt", ""}, {"negative_prompt", ""}});
  for_each_setting(request, [&settings](const char* name, const auto& field) {
    if (ordered_json value = written(field); !value.is_null()) settings[name] = std::move(value);
  });
  if (!request.steps) settings.erase("seed");
  return settings;
}

ordered_json public_settings_of(const Options& options, const Request& request) {
  ordered_json settings = settings_of(options, request);
  std::vector paths{"model"};
  paths.insert(paths.end(), kFileSettings.begin(), kFileSettings.end());
  for (const PartField& field : kPartFields) paths.push_back(field.key);
  for (const char* key : paths) {
    if (settings.contains(key)) settings[key] = public_name_of(settings[key]);
  }
  return settings;
}

const char* name_of(Experts experts) {
  return std::array{"both", "high_noise", "low_noise"}[static_cast<size_t>(experts)];
}

std::string record_of(const Options& options, const Report& report, std::span<const Binding> bindings,
                      const ModelStamp& model) {
  ordered_json record{{kRecordVersionKey, kRecordVersion}};
  record.update(public_settings_of(options, report.settings));
  record["adapters"] = ordered_json::array();
  for (const Binding& binding : bindings) record["adapters"].push_back(adapter_of(binding));
  if (!bindings.empty()) record["adapter_mode"] = options.adapter_mode;
  record["backend"] = report.backend;
  record["type"] = report.type;
  record["family"] = model.family;
  record["fingerprints"] = model.fingerprints;
  return record.dump(-1, ' ', true, ordered_json::error_handler_t::replace);
}

ordered_json parse_record(const std::string& text) {
  try {
    const Json checked = Json::parse(text, "");  // it bounds the nesting
    checked[kRecordVersionKey].integer(1, INT32_MAX);
  } catch (const InputError&) {
    return nullptr;
  }
  return ordered_json::parse(text);
}

}  // namespace mutoscope
