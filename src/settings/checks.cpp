#include "settings/checks.h"

#include <algorithm>
#include <cmath>

#include "core/nearest.h"
#include "formats/frames.h"
#include "formats/paths.h"

namespace mutoscope {
namespace {

template <typename Number>
void check_number(const Setting& setting, const Message& what, Number number) {
  if (setting.range)
    within(what, number, static_cast<Number>(setting.range->first), static_cast<Number>(setting.range->second));
}

template <typename Number>
  requires std::is_arithmetic_v<Number>
void check_field(const Setting& setting, std::optional<Number>& field) {
  if (setting.minus_one_is_default && field == -1) field.reset();
  if (field) check_number(setting, mention(setting.name), *field);
}

template <typename Number>
  requires std::is_arithmetic_v<Number>
void check_field(const Setting& setting, std::vector<Number>& field) {
  Message what = message("one of ", mention(setting.name));
  what.setting = setting.name;
  for (const Number number : field) check_number(setting, what, number);
}

void check_field(const Setting& setting, std::optional<std::string>& field) {
  if (!field || setting.choices.empty()) return;
  for (const auto& [name, alias] : setting.choices) {
    if (field != name && (alias.empty() || field != alias)) continue;
    field = name;
    return;
  }
  throw InputError(message(mention(setting.name), " ", unknown_choice(*field, setting.choices)));
}

void check_field(const Setting& setting, std::vector<Keyframe>& field) {
  Message frame = message("the frame of ", mention(setting.name));
  Message strength = message("the strength of ", mention(setting.name));
  frame.setting = strength.setting = setting.name;
  for (const Keyframe& keyframe : field) {
    within<int64_t>(frame, keyframe.frame, 0, kMostFrames);
    within(strength, keyframe.strength, 0.0, 1.0);
  }
}

// The other types take any value.
void check_field(const Setting& /*setting*/, const auto& /*field*/) {}

template <typename Value>
bool differs(const std::vector<Value>& field, const std::vector<Value>& /*usual*/) {
  return !field.empty();
}

template <typename Value>
bool differs(const Value& field, const Value& usual) {
  return field != usual;
}

}  // namespace

Request checked(Request request) {
  for (const Setting& setting : all_settings())
    setting.visit(request, [&](auto& field) { check_field(setting, field); });
  return request;
}

bool is_set(const Setting& setting, const Request& request) {
  const Request usual;
  return std::visit([&](auto field) { return differs(request.*field, usual.*field); }, setting.field);
}

std::vector<std::string> files_named_by(const Request& request) {
  std::vector<std::string> paths;
  for (const Setting& setting : all_settings()) {
    if (!setting.names_a_file()) continue;
    for (const std::string& path : setting.paths(request)) {
      paths.push_back(path);
      if (setting.type == SettingType::media_file && is_folder(path))
        std::ranges::move(frames_in_folder(path), std::back_inserter(paths));
    }
  }
  return paths;
}

std::string listed_with_or(const std::vector<std::string_view>& names) {
  std::string text;
  for (size_t i = 0; i < names.size(); ++i) {
    if (i > 0) text += i + 1 == names.size() ? " or " : ", ";
    text += names[i];
  }
  return text;
}

std::string unknown_choice(std::string_view typed, const std::vector<Choice>& choices) {
  std::vector<std::string> names;
  for (const auto& [name, alias] : choices) {
    names.emplace_back(name);
    if (!alias.empty()) names.emplace_back(alias);
  }
  return concat(quote(typed), " is unknown", did_you_mean(typed, names), "Use ", names_of(choices));
}

std::string names_of(const std::vector<Choice>& choices) {
  std::vector<std::string_view> names(choices.size());
  std::ranges::transform(choices, names.begin(), &Choice::name);
  return listed_with_or(names);
}

}  // namespace mutoscope
