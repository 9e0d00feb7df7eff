#include "batch/axes.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "batch/swept_rows.h"
#include "core/nearest.h"
#include "core/text.h"
#include "settings/job_form.h"
#include "settings/lora_changes.h"
#include "settings/loras.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

std::string one_short_line(std::string_view text) {
  constexpr size_t kLongest = 80;
  const std::vector<unicode::Character> characters = unicode::characters(text.substr(0, 8 * kLongest));
  std::string line;
  for (size_t i = 0; i < std::min(characters.size(), kLongest); ++i) {
    const char32_t code = characters[i].code;
    line += code < ' ' || (code >= 0x7f && code < 0xa0) ? " " : unicode::encode(code);
  }
  return characters.size() > kLongest ? line + "..." : line;
}

// A grid gets shared, and a path would reveal the user's folders. `text` may list several paths, or end in strengths.
std::string without_folders(const std::string& text) {
  std::string names;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of(",:", start), text.size());
    const std::string item = text.substr(start, end - start);
    const std::string name = (std::filesystem::path(item) / "").parent_path().filename();
    if (item.starts_with('[') && !name.starts_with('[')) names += '[';
    names += (strengths_spelled(item) ? item : name) + text.substr(end, 1);
    start = end + 1;
  }
  return names.empty() ? "none" : names;
}

// Long prompts often differ only near their ends. The result is how many bytes of whole words all start with.
size_t shared_opening(const std::vector<std::string>& texts) {
  constexpr size_t kWorthShowing = 40;
  std::string_view shared = texts[0];
  for (const std::string& text : texts)
    shared = shared.substr(0, std::ranges::mismatch(shared, text).in1 - shared.begin());
  const size_t words = shared.rfind(' ') + 1;
  return texts.size() > 1 && words > kWorthShowing ? words : 0;
}

// Labels that would be alike, or that must not show their text, get their numbers.
void label_values(Axis& axis, const std::vector<std::string>& texts, bool are_files, bool are_private) {
  std::vector<std::string> shown;
  shown.reserve(texts.size());
  const size_t skipped = shared_opening(texts);
  for (const std::string& text : texts)
    shown.push_back(
        one_short_line(are_files ? without_folders(text) : (skipped > 0 ? "..." : "") + text.substr(skipped)));
  const bool are_alike = std::set(shown.begin(), shown.end()).size() < std::set(texts.begin(), texts.end()).size();
  for (size_t i = 0; i < texts.size(); ++i) {
    const std::string name = are_alike || are_private ? concat(axis.name, " ", i + 1) : axis.name;
    axis.values[i].label = are_private ? name : concat(name, "=", shown[i]);
  }
}

Axis axis_of_row(const Setup& setup, const SweptRow& row, const std::vector<std::string>& texts) {
  Axis axis{.name = row.name(), .reopens = row.option != nullptr};
  if (row.type() == SettingType::delivery)
    throw InputError(concat(axis.name, " can't be swept, since it changes no video. Give it once for all takes"));
  for (const std::string& text : texts) {
    nlohmann::ordered_json& form = axis.values.emplace_back().form;
    try {
      form[axis.name] = swept_value(row, text);
      const Changes read = read_form(form);
      if (axis.name == "seed") form["seed"] = read.values.request.seed;  // A random seed is drawn only once.
    } catch (const InputError& error) {
      throw InputError(concat("the sweep of ", axis.name, " has the value ", quote(text), ", but ", error.what()));
    }
  }
  const bool is_private = setup.request.no_record && axis.name.find("prompt") != std::string::npos;
  label_values(axis, texts, row.names_a_file(), is_private);
  return axis;
}

Axis axis_of_strengths(const std::string& name, const SweptLora& lora, const std::vector<std::string>& texts) {
  Axis axis{.name = name, .lora = lora};
  for (const std::string& text : texts) {
    if (!strengths_spelled(text))
      throw InputError(concat("the sweep of ", name, " has the value ", quote(text), ". Write a strength as in 0.8"));
    axis.values.push_back({.strengths = text});
  }
  label_values(axis, texts, false, false);
  return axis;
}

// Each value is FILE[:STRENGTH], or "none".
Axis axis_of_lora_files(const std::string& name, const Lora& kind, const std::vector<std::string>& texts) {
  if (kind.from_frame) throw InputError(name + " can only be swept by its strength, as in lora-at=0.5,1");
  Axis axis{.name = name};
  for (const std::string& text : texts) {
    Axis::Value& value = axis.values.emplace_back();
    if (!text.empty() && text != "none") value.added.push_back(parse_lora(text, kind));
  }
  label_values(axis, texts, true, false);
  return axis;
}

std::vector<std::string> names_to_sweep() {
  std::vector<std::string> names;
  const auto add = [&names](const auto& row) {
    if (!row.flags.empty() && row.type != SettingType::delivery)
      names.emplace_back(row.flags.substr(row.flags.find("--") + 2));
  };
  std::ranges::for_each(all_settings(), add);
  std::ranges::for_each(all_options(), add);
  for (std::string& name : names) name = name.substr(0, name.find(','));
  return names;
}

Axis axis_of(const Setup& setup, const Batch& batch, const Sweep& sweep) {
  if (sweep.values.empty())
    throw InputError(concat("the sweep of ", quote(sweep.name), " has no values. List them, as in steps=10,20"));
  const SweptRow row = swept_row(sweep.name);
  if (row && row.type() != SettingType::lora) return axis_of_row(setup, row, sweep.values);
  if (row) {
    std::string name = row.setting->flag().substr(2);
    std::ranges::replace(name, '-', '_');
    const auto is_a_strength = [](const std::string& text) { return strengths_spelled(text).has_value(); };
    if (std::ranges::any_of(sweep.values, is_a_strength))
      return axis_of_strengths(name, {.kind = row.setting->lora}, sweep.values);
    return axis_of_lora_files(name, row.setting->lora, sweep.values);
  }
  const SweptLora lora = lora_called(sweep.name);
  const auto is_tagged = [&lora](const std::string& prompt) { return has_lora({.prompt = prompt}, lora); };
  if (lora.name == sweep.name &&
      (lora.name.empty() || (!has_lora(setup.request, lora) && std::ranges::none_of(batch.prompts, is_tagged)))) {
    throw InputError(concat(quote(sweep.name), " can't be swept, since it is neither a setting nor one of the job's ",
                            "LoRAs", did_you_mean(sweep.name, names_to_sweep()),
                            "Use a flag's name, as in cfg-scale=3,5,7"));
  }
  const std::string name = lora.name.empty() ? "lora" : one_short_line("lora:" + without_folders(lora.name));
  return axis_of_strengths(name, lora, sweep.values);
}

}  // namespace

std::vector<Axis> axes_of(const Setup& setup, const Batch& batch) {
  std::vector<Axis> axes;
  if (!batch.prompts.empty()) axes.push_back(axis_of_row(setup, swept_row("prompt"), batch.prompts));
  for (const Sweep& sweep : batch.sweeps) {
    Axis axis = axis_of(setup, batch, sweep);
    const auto is_the_same = [&axis](const Axis& other) {
      return other.name == axis.name && other.lora.has_value() == axis.lora.has_value();
    };
    if (std::ranges::any_of(axes, is_the_same))
      throw InputError(concat("the batch varies ", axis.name, " twice. Put all of its values in one list"));
    axes.push_back(std::move(axis));
  }
  std::ranges::stable_partition(axes, &Axis::reopens);
  return axes;
}

}  // namespace mutoscope
