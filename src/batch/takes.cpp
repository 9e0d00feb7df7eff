#include "batch/takes.h"

#include <algorithm>
#include <filesystem>
#include <iomanip>
#include <set>

#include "batch/axes.h"
#include "batch/swept_rows.h"
#include "core/text.h"
#include "settings/job_form.h"

namespace mutoscope {
namespace {

int64_t count_takes(const Batch& batch) {
  if (batch.batch_count < 1)
    throw InputError(concat("the batch count is ", batch.batch_count, ", but must be from 1 to ", kMostTakes));
  const auto at_least_one = [](const auto& list) { return static_cast<double>(std::max<size_t>(list.size(), 1)); };
  double count = static_cast<double>(batch.batch_count) * at_least_one(batch.prompts);
  for (const Sweep& sweep : batch.sweeps) count *= at_least_one(sweep.values);
  if (count > kMostTakes) {
    throw InputError(concat("the batch has ", std::setprecision(12), count, " takes, and the most is ", kMostTakes,
                            ". Use fewer seeds, prompts or values"));
  }
  return static_cast<int64_t>(count);
}

// `index` counts the combinations of the axes' values, and the last axis changes fastest.
std::vector<const Axis::Value*> values_at(const std::vector<Axis>& axes, size_t index) {
  std::vector<const Axis::Value*> values(axes.size());
  for (size_t i = axes.size(); i-- > 0; index /= axes[i].values.size())
    values[i] = &axes[i].values[index % axes[i].values.size()];
  return values;
}

// A preset reads a swept image for its shape. One that can't be read is for its own take's check to report.
Setup revised_setup(const Setup& setup, const Reviser& revised, const Changes& swept) try {
  return revised ? revised(swept) : changed(setup, swept);
} catch (const InputError&) {
  const auto is_swept = [&swept](const Setting& row) { return row.is_uploaded() && swept.names.contains(row.name); };
  if (std::ranges::none_of(all_settings(), is_swept)) throw;
  return changed(setup, swept);
}

Setup with_values(const Setup& base, const Reviser& revised, const std::vector<Axis>& axes,
                  const std::vector<const Axis::Value*>& values) {
  nlohmann::ordered_json form = nlohmann::ordered_json::object();
  for (const Axis::Value* value : values) form.update(value->form);
  Changes changes = read_form(form);
  for (const Axis::Value* value : values)
    std::ranges::copy(value->added, std::back_inserter(changes.values.request.loras));
  Setup setup = revised_setup(base, revised, changes);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].lora) set_strengths(setup.request, *axes[i].lora, values[i]->strengths);
  }
  return setup;
}

std::string take_label(const std::vector<Axis>& axes, const std::vector<const Axis::Value*>& values, bool seeds_differ,
                       uint64_t seed) {
  std::string label;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].name == "seed") {
      seeds_differ = true;
    } else {
      label += concat(label.empty() ? "" : ", ", values[i]->label);
    }
  }
  return seeds_differ || label.empty() ? concat(label, label.empty() ? "" : ", ", "seed=", seed) : label;
}

// Numbers have one width, so that a folder lists the takes in order.
void name_outputs(std::vector<Take>& takes) {
  std::set<std::filesystem::path> names;
  for (Take& take : takes) {
    Request& request = take.setup.request;
    request.output = filled_in(request.output, request.seed, take.number);
    names.insert(std::filesystem::path(request.output).lexically_normal());
  }
  if (names.size() == takes.size()) return;
  const auto width = static_cast<int>(std::to_string(takes.size()).size());
  for (Take& take : takes) {
    std::string& output = take.setup.request.output;
    if (output.empty()) continue;
    output.insert(output.size() - std::filesystem::path(output).extension().string().size(),
                  concat("_", std::setfill('0'), std::setw(width), take.number));
  }
}

}  // namespace

Changes with_swept(const Changes& typed, const Changes& swept) {
  Changes all{changed(typed.values, swept), typed.names};
  all.names.insert(swept.names.begin(), swept.names.end());
  return all;
}

Request with_swept_files(Request request, const Batch& batch) {
  for (const Sweep& sweep : batch.sweeps) {
    const Setting* setting = swept_row(sweep.name).setting;
    if (setting != nullptr && setting->names_a_file() && !sweep.values.empty())
      setting->add_path(request, sweep.values.back());
  }
  return request;
}

bool is_empty(const Batch& batch) {
  return batch.batch_count == 1 && batch.prompts.empty() && batch.sweeps.empty() && batch.grid.empty();
}

int64_t fastest_count(const Setup& setup, const Batch& batch) {
  if (batch.batch_count > 1) return batch.batch_count;
  int64_t count = 1;
  for (const Axis& axis : axes_of(setup, batch)) {
    if (axis.values.size() > 1) count = std::ssize(axis.values);
  }
  return count;
}

std::string filled_in(std::string output, uint64_t seed, int64_t number) {
  for (const auto& [field, text] : {std::pair("{seed}", concat(seed)), std::pair("{n}", concat(number))}) {
    for (size_t at = output.find(field); at != std::string::npos; at = output.find(field, at))
      output.replace(at, std::string_view(field).size(), text);
  }
  return output;
}

std::vector<Take> takes_of(const Setup& setup, const Batch& batch) { return takes_of(setup, batch, {}); }

std::vector<Take> takes_of(const Setup& setup, const Batch& batch, const Reviser& revised) {
  const int64_t count = count_takes(batch);
  const std::vector<Axis> axes = axes_of(setup, batch);
  std::vector<Take> takes;
  for (int64_t index = 0; index < count / batch.batch_count; ++index) {
    const std::vector<const Axis::Value*> values = values_at(axes, index);
    Setup own = with_values(setup, revised, axes, values);
    for (int64_t i = 0; i < batch.batch_count; ++i, ++own.request.seed)
      takes.push_back({own, std::ssize(takes) + 1, take_label(axes, values, batch.batch_count > 1, own.request.seed)});
  }
  name_outputs(takes);
  return takes;
}

}  // namespace mutoscope
