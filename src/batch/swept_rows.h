#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "settings/table.h"

// These functions find the row of the settings table that a sweep means, and read its values.
namespace mutoscope {

// At most one of the two is set.
struct SweptRow {
  explicit operator bool() const { return setting != nullptr || option != nullptr; }
  std::string name() const { return std::string(setting != nullptr ? setting->name : option->name); }
  SettingType type() const { return setting != nullptr ? setting->type : option->type; }
  bool names_a_file() const { return setting != nullptr ? setting->names_a_file() : option->names_a_file(); }

  const Setting* setting = nullptr;
  const Option* option = nullptr;
};

// `name` is a row's name or one of its flags, with dashes or underscores. A sweep that has no row is of a LoRA's
// strength. A sweep whose row is of LoRAs has either strengths or files for its values.
SweptRow swept_row(std::string_view name);

// The result is what `read_form` takes for this row. `text` may also be spelled as the row's flag takes it.
nlohmann::ordered_json swept_value(const SweptRow& row, const std::string& text);

}  // namespace mutoscope
