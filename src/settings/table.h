#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>
#include "mutoscope/pipeline.h"

// This header declares the settings table. Flags, records, the server's fields and Python's keywords all come from it.
namespace mutoscope {

constexpr int64_t kMostSteps = 10000;
// This limit bounds a chunk-by-chunk run, at over ten hours of video.
constexpr int64_t kMostFrames = 1'000'000;

// A setting's type decides what each front may do with it.
enum class SettingType : uint8_t {
  // A value is a number, a list, a switch, a choice or free text. Records hold it, and HTTP clients post it.
  value,
  byte_count,  // The command line reads a byte count with a unit, as in 12G.
  // The output can't overwrite a file of the next four types, and a record holds only the file's own name.
  input_file,  // HTTP clients upload the file.
  media_file,  // HTTP clients upload the file, which is an image or a clip.
  local_file,  // HTTP clients can't give the file.
  model_file,  // The value may be a name on Hugging Face. A server's operator gives it.
  lora,        // The setting adds to Request::loras.
  delivery,    // The setting says where the result goes. Records omit it, and HTTP clients can't give it.
};

// The command line's help has a heading for each group.
enum class SettingGroup : uint8_t {
  video,
  editing,
  references,
  sampling,
  experts,
  guidance,
  stages,
  chunks,
  reuse,
  sparsity,
  loras,
  rewriting,
  parts,
  running
};

struct Choice {
  std::string_view name;
  std::string_view alias;  // The alias may be empty.
};

// A Row describes one field of Request or Options, with all that the fronts need to know about it.
template <typename Owner>
struct Row {
  using Field =
      std::variant<bool Owner::*, int Owner::*, uint64_t Owner::*, std::string Owner::*,
                   std::optional<int64_t> Owner::*, std::optional<double> Owner::*, std::optional<std::string> Owner::*,
                   std::vector<int64_t> Owner::*, std::vector<double> Owner::*, std::vector<PromptChange> Owner::*,
                   std::vector<Lora> Owner::*, std::vector<std::string> Owner::*, std::vector<Keyframe> Owner::*>;

  // `visitor` is called with this row's field of `owner`.
  template <typename AnyOwner, typename Visitor>
  auto visit(AnyOwner& owner, const Visitor& visitor) const {
    return std::visit([&](auto member) { return visitor(owner.*member); }, field);
  }

  // `path` is only for a row that names one file. An empty path means no file.
  std::string& path(Owner& owner) const { return owner.*std::get<std::string Owner::*>(field); }
  const std::string& path(const Owner& owner) const { return owner.*std::get<std::string Owner::*>(field); }

  // These two are for any row that names files. `add_path` appends to a list, or sets the one path.
  std::vector<std::string> paths(const Owner& owner) const {
    if (const auto* list = std::get_if<std::vector<std::string> Owner::*>(&field)) return owner.**list;
    std::vector<std::string> files;
    if (const auto* list = std::get_if<std::vector<Keyframe> Owner::*>(&field)) {
      for (const Keyframe& keyframe : owner.**list) files.push_back(keyframe.path);
    } else if (!path(owner).empty()) {
      files.push_back(path(owner));
    }
    return files;
  }
  void add_path(Owner& owner, std::string file) const {
    if (const auto* keyframes = std::get_if<std::vector<Keyframe> Owner::*>(&field)) {
      (owner.**keyframes).push_back({.path = std::move(file)});
    } else if (const auto* list = std::get_if<std::vector<std::string> Owner::*>(&field)) {
      (owner.**list).push_back(std::move(file));
    } else {
      path(owner) = std::move(file);
    }
  }
  // Each of the row's paths becomes what `change` returns for it.
  template <typename Change>
  void change_paths(Owner& owner, const Change& change) const {
    if (const auto* keyframes = std::get_if<std::vector<Keyframe> Owner::*>(&field)) {
      for (Keyframe& keyframe : owner.**keyframes) keyframe.path = change(keyframe.path);
    } else if (const auto* list = std::get_if<std::vector<std::string> Owner::*>(&field)) {
      for (std::string& file : owner.**list) file = change(file);
    } else if (!path(owner).empty()) {
      path(owner) = change(path(owner));
    }
  }

  bool is_a_list_of_files() const {
    return std::holds_alternative<std::vector<std::string> Owner::*>(field) ||
           std::holds_alternative<std::vector<Keyframe> Owner::*>(field);
  }
  bool names_a_file() const { return type >= SettingType::input_file && type <= SettingType::model_file; }
  bool is_uploaded() const { return type == SettingType::input_file || type == SettingType::media_file; }

  // Messages call a row by its first flag.
  std::string flag() const { return std::string(flags.empty() ? name : flags.substr(0, flags.find(','))); }

  Field field;
  SettingType type;
  std::string_view name;   // `name` is the row's key in records and jobs, and its keyword in Python.
  std::string_view flags;  // The flags are separated by commas, and there may be none.
  SettingGroup group;
  std::string_view help;

  std::optional<std::pair<double, double>> range;  // The range applies to a number, and to each number of a list.
  std::vector<Choice> choices;
  // The help shows `value_name` after the flag, if the field's type doesn't say enough.
  std::string_view value_name;
  bool minus_one_is_default = false;    // Other programs' commands spell the default as -1.
  bool is_for_every_model = false;      // The engine handles the setting, so no family needs to list it.
  std::vector<std::string_view> parts;  // A job with this setting runs these parts of the model.
  // An option replaces this part, by diffusers' name. "high_noise" is the second of two experts.
  std::string_view part;
  Lora lora;  // In a row of LoRAs, each parsed LoRA starts as a copy of this one.
};

using Setting = Row<Request>;
using Option = Row<Options>;

// Both lists are in the order that records and the help use.
std::span<const Setting> all_settings();
std::span<const Option> all_options();
// These are the options that replace a part of the model.
std::span<const Option> part_options();

// The result is null for an unknown name.
const Setting* find_setting(std::string_view name);
const Option* find_option(std::string_view name);
// The name must be known.
const Setting& setting_named(std::string_view name);
const Option& option_named(std::string_view name);

}  // namespace mutoscope
