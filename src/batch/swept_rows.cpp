#include "batch/swept_rows.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "batch/sweep_text.h"
#include "core/text.h"

namespace mutoscope {
namespace {

using nlohmann::ordered_json;

// Only a flag of one letter has a case, which tells -W and -H from the others.
std::string plain_name(std::string_view name) {
  std::string plain(name.substr(std::min(name.find_first_not_of('-'), name.size())));
  std::ranges::replace(plain, '-', '_');
  return plain.size() == 1 ? plain : ascii_lowercase(plain);
}

template <typename Owner>
const Row<Owner>* row_called(std::span<const Row<Owner>> rows, const std::string& name) {
  for (const Row<Owner>& row : rows) {
    const auto is_meant = [&name](const std::string& flag) { return plain_name(flag) == name; };
    if (row.name == name || std::ranges::any_of(split_values(row.flags), is_meant)) return &row;
  }
  return nullptr;
}

// People type .5 and +1, which JSON lacks. Text that is no number stays text, and `read_form` refuses it by name.
ordered_json number_spelled(std::string_view text) {
  const std::string_view digits = text.substr(text.starts_with('+') ? 1 : 0);
  const auto reads = [digits](auto& number) {
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
    return error == std::errc() && end == digits.end();
  };
  if (uint64_t number = 0; reads(number)) return number;
  if (int64_t number = 0; reads(number)) return number;
  if (double number = 0; reads(number) && std::isfinite(number)) return number;
  return text;
}

ordered_json numbers_spelled(std::string text) {
  std::ranges::replace_if(text, [](char c) { return std::string_view(",[]/:;").find(c) != std::string::npos; }, ' ');
  ordered_json numbers = ordered_json::array();
  std::istringstream words(text);
  for (std::string word; words >> word;) numbers.push_back(number_spelled(word));
  return numbers;
}

ordered_json switch_spelled(const std::string& text) {
  const std::string word = ascii_lowercase(text);
  if (word == "true" || word == "on" || word == "yes" || word == "1") return true;
  if (word == "false" || word == "off" || word == "no" || word == "0") return false;
  return text;
}

std::vector<std::string> items_spelled(const std::string& text) {
  if (text.starts_with('[') && text.ends_with(']')) return split_values(text.substr(1, text.size() - 2));
  return text.empty() ? std::vector<std::string>() : std::vector{text};
}

// Each item is FRAME:TEXT, or FRAME:FILE[:STRENGTH] for a keyframe.
ordered_json timed_items_spelled(const std::string& text, bool are_keyframes) {
  if (text.starts_with("[{")) return text;
  ordered_json list = ordered_json::array();
  for (const std::string& item : items_spelled(text)) {
    const size_t colon = item.find(':');
    if (colon == std::string::npos) throw InputError("it must start with a frame's number and a colon, as in 48:");
    const std::string rest = item.substr(colon + 1);
    const ordered_json frame = number_spelled(item.substr(0, colon));
    const size_t last = rest.rfind(':');
    const ordered_json strength = last == std::string::npos ? ordered_json() : number_spelled(rest.substr(last + 1));
    if (!are_keyframes) {
      list.push_back({{"frame", frame}, {"prompt", rest}});
    } else if (strength.is_number()) {
      list.push_back({{"frame", frame}, {"path", rest.substr(0, last)}, {"strength", strength}});
    } else {
      list.push_back({{"frame", frame}, {"path", rest}, {"strength", 1}});
    }
  }
  return list;
}

template <typename Owner>
ordered_json value_spelled(const Row<Owner>& row, const std::string& text) {
  const Owner owner;
  return row.visit(owner, [&]<typename Field>(const Field&) -> ordered_json {
    if constexpr (std::is_same_v<Field, std::string> || std::is_same_v<Field, std::optional<std::string>>) {
      return text;
    } else if constexpr (std::is_same_v<Field, bool>) {
      return switch_spelled(text);
    } else if constexpr (std::is_same_v<Field, std::vector<std::string>>) {
      return items_spelled(text);
    } else if constexpr (std::is_same_v<Field, std::vector<Keyframe>> ||
                         std::is_same_v<Field, std::vector<PromptChange>>) {
      return timed_items_spelled(text, row.names_a_file());
    } else if constexpr (std::ranges::range<Field>) {
      return numbers_spelled(text);
    } else {
      return number_spelled(text);
    }
  });
}

}  // namespace

SweptRow swept_row(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kOtherNames{{{"cfg", "cfg_scale"},
                                                                                      {"guidance", "cfg_scale"},
                                                                                      {"shift", "flow_shift"},
                                                                                      {"sampler", "sampling_method"},
                                                                                      {"lora_strength", "loras"},
                                                                                      {"lora_scale", "loras"}}};
  std::string plain = plain_name(name);
  for (const auto& [other, own] : kOtherNames) {
    if (plain == other) plain = own;
  }
  if (const Setting* setting = row_called(all_settings(), plain)) return {.setting = setting};
  return {.option = row_called(all_options(), plain)};
}

ordered_json swept_value(const SweptRow& row, const std::string& text) {
  const bool is_no_file = row.names_a_file() && text == "none";
  const std::string value = is_no_file ? "" : text;
  return row.setting != nullptr ? value_spelled(*row.setting, value) : value_spelled(*row.option, value);
}

}  // namespace mutoscope
