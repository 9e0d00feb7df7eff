#include "pipelines/record.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "formats/json.h"
#include "hub/name.h"
#include "pipelines/part_fields.h"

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

}  // namespace

ordered_json settings_of(const Options& options, const Request& request) {
  ordered_json settings = ordered_json::object();
  // With a transformer given, the default is no part of the job.
  if (options.diffusion_model.empty() || options.model != Options().model) settings["model"] = options.model;
  const auto add = [&settings](const char* name, const auto& value) {
    if (value) settings[name] = *value;
  };
  for (const PartField& field : kPartFields) {
    if (!(options.*field.path).empty()) settings[field.key] = options.*field.path;
  }
  if (request.steps) {
    settings["prompt"] = request.prompt;
    settings["negative_prompt"] = request.negative_prompt;
    settings["seed"] = request.seed;
  }
  add("width", request.width);
  add("height", request.height);
  add("frames", request.frames);
  add("fps", request.fps);
  add("steps", request.steps);
  add("high_noise_steps", request.high_noise_steps);
  add("cfg_scale", request.cfg_scale);
  add("high_noise_cfg_scale", request.high_noise_cfg_scale);
  add("flow_shift", request.flow_shift);
  add("sampling_method", request.sampling_method);
  if (!request.sigmas.empty()) settings["sigmas"] = request.sigmas;
  add("audio_cfg_scale", request.audio_cfg_scale);
  add("stg_scale", request.stg_scale);
  if (!request.stg_blocks.empty()) settings["stg_blocks"] = request.stg_blocks;
  add("modality_scale", request.modality_scale);
  add("guidance_rescale", request.guidance_rescale);
  if (!request.upsampler.empty()) {
    settings["upsampler"] = request.upsampler;
    settings["stage_two_sigmas"] = request.stage_two_sigmas;
  }
  if (request.causal) settings["causal"] = true;
  add("chunk_frames", request.chunk_frames);
  add("kv_window", request.kv_window);
  add("kv_sink", request.kv_sink);
  add("kv_positions", request.kv_positions);
  for (const auto& [frame, prompt] : request.prompt_changes)
    settings["prompt_changes"].push_back({{"frame", frame}, {"prompt", prompt}});
  if (!request.init_image.empty()) settings["init_image"] = request.init_image;
  if (!request.end_image.empty()) settings["end_image"] = request.end_image;
  add("image_crf", request.image_crf);
  if (!request.prefix_video.empty()) settings["prefix_video"] = request.prefix_video;
  add("cache_mode", request.cache_mode);
  add("cache_threshold", request.cache_threshold);
  add("cache_warmup", request.cache_warmup);
  add("kv_budget", request.kv_budget);
  add("kv_queries", request.kv_queries);
  if (!request.inputs.empty()) settings["inputs"] = request.inputs;
  return settings;
}

const char* name_of(Experts experts) {
  return std::array{"both", "high_noise", "low_noise"}[static_cast<size_t>(experts)];
}

std::string record_of(const Options& options, const Report& report, std::span<const Binding> bindings) {
  ordered_json record{{kRecordVersionKey, kRecordVersion}};
  record.update(settings_of(options, report.settings));
  std::vector paths{"model", "upsampler", "init_image", "end_image", "prefix_video", "inputs"};
  for (const PartField& field : kPartFields) paths.push_back(field.key);
  for (const char* key : paths) {
    if (record.contains(key)) record[key] = public_name_of(record[key]);
  }
  record["adapters"] = ordered_json::array();
  for (const Binding& binding : bindings) record["adapters"].push_back(adapter_of(binding));
  if (!bindings.empty()) record["adapter_mode"] = options.adapter_mode;
  record["backend"] = report.backend;
  record["type"] = report.type;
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
