#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>
#include "mutoscope/pipeline.h"

// The table of settings. Flags, records, the server's fields and Python's keywords all come from it.
namespace mutoscope {

constexpr int64_t kMostSteps = 10000;
// This bounds a chunk-by-chunk run, at over ten hours.
constexpr int64_t kMostFrames = 1'000'000;

// A setting's type decides what each front may do with it.
enum class SettingType : uint8_t {
  value,       // A number, a list, a switch, a choice or free text. Records hold it, and HTTP clients post it.
  byte_count,  // The command line reads it with a unit, as in 12G.
  // The output can't overwrite any of these four, and a record holds only the file's own name.
  input_file,  // HTTP clients upload it.
  media_file,  // The same, for an image or a clip.
  local_file,  // HTTP clients can't give it.
  model_file,  // It may be a name on Hugging Face. A server's operator gives it.
  lora,        // It adds to Request::loras.
  delivery,    // It says where the result goes. Records leave it out, and HTTP clients can't give it.
};

// The command line's help has a heading for each.
enum class SettingGroup : uint8_t {
  video,
  sampling,
  experts,
  guidance,
  stages,
  chunks,
  reuse,
  loras,
  rewriting,
  parts,
  running
};

struct Choice {
  std::string_view name;
  std::string_view alias;  // It may be empty.
};

// One field of Request or Options, and all that the fronts need to know of it.
template <typename Owner>
struct Row {
  using Field =
      std::variant<bool Owner::*, int Owner::*, uint64_t Owner::*, std::string Owner::*,
                   std::optional<int64_t> Owner::*, std::optional<double> Owner::*, std::optional<std::string> Owner::*,
                   std::vector<int64_t> Owner::*, std::vector<double> Owner::*, std::vector<PromptChange> Owner::*,
                   std::vector<Lora> Owner::*>;

  // Calls `visitor` with this row's field of `owner`.
  template <typename AnyOwner, typename Visitor>
  auto visit(AnyOwner& owner, const Visitor& visitor) const {
    return std::visit([&](auto member) { return visitor(owner.*member); }, field);
  }

  // These two are for a row that names a file. An empty path is none.
  std::string& path(Owner& owner) const { return owner.*std::get<std::string Owner::*>(field); }
  const std::string& path(const Owner& owner) const { return owner.*std::get<std::string Owner::*>(field); }

  bool names_a_file() const { return type >= SettingType::input_file && type <= SettingType::model_file; }
  bool is_uploaded() const { return type == SettingType::input_file || type == SettingType::media_file; }

  // Messages call it by its first flag.
  std::string flag() const { return std::string(flags.empty() ? name : flags.substr(0, flags.find(','))); }

  Field field;
  SettingType type;
  std::string_view name;   // This is its key in records and jobs, and its keyword in Python.
  std::string_view flags;  // They are separated by commas, and there may be none.
  SettingGroup group;
  std::string_view help;

  std::optional<std::pair<double, double>> range;  // It holds for a number, and for each number of a list.
  std::vector<Choice> choices;
  std::string_view value_name;          // The help shows it after the flag, if the field's type doesn't say enough.
  bool minus_one_is_default = false;    // Other programs' commands spell the default so.
  bool is_for_every_model = false;      // The engine deals with it, so no family need list it.
  std::vector<std::string_view> parts;  // A job with this setting runs these parts of the model.
  std::string_view
      part;   // An option replaces this part, by diffusers' name. "high_noise" is the second of two experts.
  Lora lora;  // A row of LoRAs starts each from this one.
};

using Setting = Row<Request>;
using Option = Row<Options>;

// Both are in the order of records and of the help.
std::span<const Setting> all_settings();
std::span<const Option> all_options();
// These are the options that replace a part of the model.
std::span<const Option> part_options();

// It gives null for an unknown name.
const Setting* find_setting(std::string_view name);
// The name must be known.
const Setting& setting_named(std::string_view name);
const Option& option_named(std::string_view name);

}  // namespace mutoscope
