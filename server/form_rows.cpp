#include "form_rows.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "adapters.h"
#include "core/text.h"
#include "job_limits.h"
#include "model_files/labels.h"
#include "taken_settings.h"

namespace mutoscope::server {
namespace {

// The table bounds some numbers only to keep them finite.
constexpr double kUnbounded = 1e9;

const char* heading_of(SettingGroup group) {
  switch (group) {
    case SettingGroup::video: return "Video";
    case SettingGroup::editing: return "Editing";
    case SettingGroup::references: return "References";
    case SettingGroup::sampling: return "Sampling";
    case SettingGroup::experts: return "Experts";
    case SettingGroup::guidance: return "Guidance";
    case SettingGroup::stages: return "Second stage";
    case SettingGroup::chunks: return "Long videos";
    case SettingGroup::reuse: return "Caching";
    case SettingGroup::sparsity: return "Sparse attention";
    case SettingGroup::rewriting: return "Prompt rewriting";
    default: return "Other";
  }
}

// A label is the setting's name in words, unless that would be unclear.
std::string label_of(std::string_view name) {
  using Words = std::map<std::string_view, std::string_view>;
  const Words labels{{"fps", "Frames per second"},  {"sampling_method", "Sampler"}, {"moe_boundary", "Expert boundary"},
                     {"init_image", "First image"}, {"end_image", "Last image"},    {"init_video", "Video to change"},
                     {"extend", "Video to extend"}};
  const Words words{{"cfg", "CFG"}, {"stg", "STG"},   {"kv", "KV"},
                    {"crf", "CRF"}, {"vace", "VACE"}, {"ref", "reference"}};
  if (labels.contains(name)) return std::string(labels.at(name));
  std::string label;
  for (const std::string& word : words_of(name))
    label += concat(label.empty() ? "" : " ", words.contains(word) ? words.at(word) : word);
  label[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(label[0])));
  return label;
}

// The table's help is for the command line, so it mentions flags, which of them repeat, and folders.
std::string help_of(const Setting& setting) {
  std::string help(setting.help);
  for (const std::string_view words : {"repeatable; ", ", or a folder of frames,", " or a folder of frames"}) {
    if (const size_t at = help.find(words); at != std::string::npos) help.erase(at, words.size());
  }
  for (size_t at = help.find("--"); at != std::string::npos; at = help.find("--", at)) {
    const size_t length = std::min(help.find_first_not_of("-abcdefghijklmnopqrstuvwxyz", at), help.size()) - at;
    const std::string flag = help.substr(at, length);
    const auto named = std::ranges::find_if(all_settings(), [&](const Setting& other) {
      return concat(other.flags, ",").find(flag + ",") != std::string::npos;
    });
    help.replace(at, length, named == all_settings().end() ? flag.substr(2) : label_of(named->name));
  }
  return help;
}

template <typename... Values>
bool holds(const Setting& setting) {
  return (std::holds_alternative<Values Request::*>(setting.field) || ...);
}

const char* kind_of(const Setting& setting) {
  if (holds<std::vector<Keyframe>>(setting)) return "keyframes";
  if (setting.is_uploaded()) return setting.is_a_list_of_files() ? "files" : "file";
  if (!setting.choices.empty()) return "choice";
  if (holds<bool>(setting)) return "boolean";
  if (holds<int, uint64_t, std::optional<int64_t>>(setting)) return "integer";
  if (holds<std::optional<double>>(setting)) return "number";
  if (holds<std::vector<int64_t>>(setting)) return "integers";
  if (holds<std::vector<double>>(setting)) return "numbers";
  return holds<std::vector<PromptChange>>(setting) ? "prompt_changes" : "text";
}

const char* accepted_by(const Setting& setting) {
  if (setting.type == SettingType::input_file) return "audio/*,video/*";
  if (setting.name == "extend") return "video/*,.safetensors";
  if (setting.name.find("_image") != std::string_view::npos) return "image/*";
  return setting.name.find("_video") != std::string_view::npos ? "video/*,image/gif" : "image/*,video/*";
}

ordered_json row_of(const Setting& setting, const ordered_json& defaults, const Limits& limits) {
  ordered_json row{{"name", upload_field_of(setting)},
                   {"label", label_of(setting.name)},
                   {"help", help_of(setting)},
                   {"group", heading_of(setting.group)},
                   {"kind", kind_of(setting)}};
  for (const Choice& choice : setting.choices) row["choices"].push_back(choice.name);
  if (setting.range) row["min"] = setting.range->first;
  if (setting.range && setting.range->second < kUnbounded) row["max"] = setting.range->second;
  if (setting.name == "width" || setting.name == "height" || setting.name == "frames") row["min"] = 1;
  if (setting.name == "frames") row["max"] = limits.frames;
  if (setting.name == "steps" || setting.name == "high_noise_steps") row["max"] = std::min(limits.steps, kMostSteps);
  if (defaults.contains(setting.name)) row["default"] = defaults[setting.name];
  if (setting.is_uploaded()) row["accept"] = accepted_by(setting);
  return row;
}

}  // namespace

ordered_json describe_form(const Config& config, const Request& usual, const ordered_json& defaults) {
  const Limits& limits = config.limits;
  ordered_json rows = ordered_json::array();
  for (const Setting* setting : taken_settings(config, usual)) rows.push_back(row_of(*setting, defaults, limits));
  return {{"object", "list"},
          {"data", rows},
          {"experts", expert_count(config)},
          {"stages", config.for_every_job.upsampler.empty() ? 1 : 2},
          {"loras", written_loras(by_name(default_job(config, AdapterList(config)).loras))},
          {"limits",
           {{"queue", limits.queue},
            {"pixels", limits.pixels},
            {"frames", limits.frames},
            {"steps", limits.steps},
            {"loras", kMostLorasInAJob},
            {"upload_bytes", limits.upload_mib << 20}}}};
}

}  // namespace mutoscope::server
