#include "model_files/family.h"

#include <algorithm>
#include "model_files/network_format.h"
#include "settings/checks.h"

namespace mutoscope {

bool Family::has(const parts::NetworkFormat& format) const { return std::ranges::count(formats, &format) > 0; }

const Family::Part* Family::part_for(std::string_view option) const {
  const auto found = std::ranges::find(part_options, option, &Part::option);
  return found == part_options.end() ? nullptr : &*found;
}

bool Family::takes(const Setting& setting) const {
  return setting.is_for_every_model || std::ranges::count(settings, setting.name) > 0;
}

std::string Family::transformer_for(const Request& request) const {
  for (const FurtherPart& part : further_parts) {
    const auto runs_it = [&](const Setting& setting) {
      return std::ranges::count(setting.parts, part.runs_with) > 0 && is_set(setting, request);
    };
    if (part.replaces_transformer && std::ranges::any_of(all_settings(), runs_it)) return part.subfolder;
  }
  return "transformer";
}

std::string settle_qkv_order(Checkpoint& transformer, std::string_view chosen, Families families) {
  const std::vector<Choice>& choices = option_named("qkv_order").choices;
  if (std::ranges::count(choices, chosen, &Choice::name) == 0)
    throw InputError(concat("--qkv-order ", unknown_choice(chosen, choices)));
  for (const Family* family : families) {
    if (family->settle_qkv_order == nullptr) continue;
    if (std::string remark = family->settle_qkv_order(transformer, chosen); !remark.empty()) return remark;
  }
  return "";
}

const Family* family_of_class(std::string_view pipeline_class, Families families) {
  for (const Family* family : families) {
    if (std::ranges::count(family->pipeline_classes, pipeline_class) > 0) return family;
  }
  return nullptr;
}

KnownNames tensor_names_of(Families families) {
  KnownNames known;
  for (const Family* family : families) {
    if (family->tensor_names != nullptr) known.push_back(family->tensor_names);
  }
  return known;
}

std::string titles_of(Families families, const std::function<bool(const Family&)>& holds) {
  std::vector<std::string_view> titles;
  for (const Family* family : families) {
    if (holds(*family)) titles.push_back(family->title);
  }
  return listed_with_or(titles);
}

}  // namespace mutoscope
