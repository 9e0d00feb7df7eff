#include "flags.h"

#include <algorithm>
#include <array>

#include "families/registry.h"
#include "settings/checks.h"
#include "settings/loras.h"

namespace mutoscope::cli {
namespace {

// Each overload reads one use of a flag into its field.
template <typename Owner>
struct FieldReader {
  void operator()(std::string& field) const {
    const bool is_a_folder = row.value_name == "FOLDER";
    if (text.empty() && row.type != SettingType::value && row.name != "model" && !is_a_folder)
      throw InputError(flag + " is empty. Give it a file's name");
    field = text.empty() && is_a_folder ? "." : text;
  }

  void operator()(std::vector<std::string>& field) const { (*this)(field.emplace_back()); }

  void operator()(std::vector<Keyframe>& field) const {
    const auto [frame, rest] = frame_and_rest_in(flag, text, "door.png:0.8");
    const auto [path, strength] = path_and_strength_in(flag, rest);
    field.push_back({frame, path, strength.value_or(1)});
  }

  void operator()(std::optional<std::string>& field) const { field = text; }
  void operator()(uint64_t& field) const { field = seed_in(flag, text); }
  void operator()(std::optional<double>& field) const { field = number_in<double>(flag, text); }
  void operator()(bool& /*field*/) const {}

  void operator()(int& field) const {
    field = number_in<int>(flag, text);
    if (row.minus_one_is_default && field == -1) field = 0;
  }

  void operator()(std::optional<int64_t>& field) const {
    field = row.type == SettingType::byte_count ? bytes_in(flag, text) : number_in<int64_t>(flag, text);
  }

  template <typename Number>
  void operator()(std::vector<Number>& field) const {
    field = numbers_in<Number>(flag, text);
  }

  void operator()(std::vector<PromptChange>& field) const {
    const auto [frame, prompt] = frame_and_rest_in(flag, text, "the fox lies down");
    field.push_back({frame, prompt});
  }

  void operator()(std::vector<Lora>& field) const {
    if (!row.lora.from_frame) return field.push_back(parse_lora(text, row.lora));
    const auto [frame, lora] = frame_and_rest_in(flag, text, "ink.safetensors:0.8");
    field.emplace_back(parse_lora(lora, row.lora)).from_frame = frame;
  }

  const Row<Owner>& row;
  const std::string& flag;
  const std::string& text;
};

// One flag fills two lists.
void add_reference_video(Request& request, const std::string& flag, const std::string& text) {
  const auto [path, strength] = path_and_strength_in(flag, text);
  if (strength) {
    request.ref_video_strengths.resize(request.ref_videos.size(), 1);
    request.ref_video_strengths.push_back(*strength);
  }
  request.ref_videos.push_back(path);
}

template <typename Value, typename Owner>
bool holds(const Row<Owner>& row) {
  return std::holds_alternative<Value Owner::*>(row.field);
}

template <typename Owner>
std::string value_name_of(const Row<Owner>& row) {
  if (!row.value_name.empty()) return std::string(row.value_name);
  if (row.type == SettingType::lora) return row.lora.from_frame ? "FRAME:FILE[:S]" : "FILE[:S]";
  if (holds<std::vector<Keyframe>>(row)) return "FRAME:FILE[:S]";
  if (row.type == SettingType::byte_count) return "SIZE";
  if (row.type != SettingType::value) return "FILE";
  if (!row.choices.empty()) return "NAME";
  if (holds<std::vector<PromptChange>>(row)) return "FRAME:TEXT";
  if (holds<std::vector<double>>(row) || holds<std::vector<int64_t>>(row)) return "LIST";
  if (holds<std::string>(row) || holds<std::optional<std::string>>(row)) return "TEXT";
  return holds<std::optional<double>>(row) ? "X" : "N";
}

bool takes(const Family& family, const Setting& setting) { return family.takes(setting); }
bool takes(const Family& family, const Option& option) {
  return option.part.empty() || family.part_for(option.name) != nullptr;
}

template <typename Owner>
std::string help_of(const Row<Owner>& row) {
  std::string help(row.help);
  if (!row.choices.empty()) help += ": " + names_of(row.choices);
  const auto takes_it = [&row](const Family& family) { return takes(family, row); };
  if (std::ranges::all_of(all_families(), [&](const Family* family) { return takes_it(*family); })) return help;
  return concat(help, " (", titles_of(all_families(), takes_it), ")");
}

}  // namespace

template <typename Owner>
void Flags::row(const Row<Owner>& row, Owner& owner) {
  if (row.flags.empty()) return;
  const std::string names(row.flags);
  if (const auto* field = std::get_if<bool Owner::*>(&row.field)) {
    const auto flip = [&row, &owner, field, &typed = typed_] {
      typed.emplace(row.name);
      owner.** field = !(Owner().**field);
    };
    command_.add_flag_callback(names, flip, help_of(row));
    return;
  }
  const auto read = [&row, &owner, &typed = typed_](const std::string& flag, const std::string& text) {
    typed.emplace(row.name);
    if constexpr (std::is_same_v<Owner, Request>) {
      if (row.name == "ref_videos") return add_reference_video(owner, flag, text);
    }
    row.visit(owner, FieldReader<Owner>{row, flag, text});
  };
  // Each use of a repeating flag adds to a list, in the order typed.
  const bool repeats =
      row.type == SettingType::lora || holds<std::vector<PromptChange>>(row) || row.is_a_list_of_files();
  add(names, value_name_of(row), help_of(row), read)->trigger_on_parse(repeats);
}

void Flags::rows(std::initializer_list<std::string_view> names, Request& request) {
  for (const std::string_view name : names) row(setting_named(name), request);
}

void Flags::rows(std::initializer_list<std::string_view> names, Options& options) {
  for (const std::string_view name : names) row(option_named(name), options);
}

void Flags::group(SettingGroup group, Request* request, Options& options) {
  // The headings are in the order of SettingGroup.
  constexpr std::array kHeadings{"OPTIONS",
                                 "Clips, keyframes and sound as input",
                                 "References",
                                 "Sampling (the defaults are the model's own)",
                                 "Two experts",
                                 "Further guidance",
                                 "Two stages",
                                 "Long video",
                                 "FlowCache",
                                 "Sparse attention",
                                 "LoRAs",
                                 "Rewriting the prompt",
                                 "Parts, in place of the model's own or with no -m",
                                 "Running"};
  heading(kHeadings.at(static_cast<size_t>(group)));
  for (const Setting& setting : all_settings()) {
    if (setting.group == group && request != nullptr) row(setting, *request);
  }
  for (const Option& option : all_options()) {
    if (option.group == group) row(option, options);
  }
}

}  // namespace mutoscope::cli
