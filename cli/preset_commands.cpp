#include "preset_commands.h"

#include <algorithm>
#include <array>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "families/registry.h"
#include "hub/name.h"
#include "model_files/downloads.h"
#include "mutoscope/presets.h"
#include "progress.h"
#include "report.h"
#include "settings/preset_file.h"

namespace mutoscope::cli {
namespace {

using nlohmann::ordered_json;

std::string stated_bytes(int64_t bytes) { return bytes > 0 ? format_bytes(static_cast<double>(bytes)) : "-"; }

std::string needed_flags(const Preset& preset) {
  std::string flags;
  for (const std::string& need : preset.needs) {
    const char* joint = flags.empty() ? "" : " and ";
    for (const std::string& name : alternatives_in(need))
      flags += std::exchange(joint, " or ") + setting_named(name).flag();
  }
  return flags;
}

// The result is itself a preset's file.
ordered_json preset_as_json(const Preset& preset) {
  ordered_json object{{"name", preset.name},
                      {"title", preset.title},
                      {"notes", preset.notes},
                      {"licence", preset.licence},
                      {"templates", preset.templates},
                      {"needs", preset.needs},
                      {"download_bytes", preset.download_bytes},
                      {"memory_bytes", preset.memory_bytes},
                      {"least_memory_bytes", preset.least_memory_bytes}};
  object.update(form_of(preset.setup));
  return object;
}

void print_preset_table(const std::vector<Preset>& all) {
  size_t widest = 0;
  for (const Preset& preset : all) widest = std::max(widest, preset.name.size());
  const auto print_row = [widest](const std::array<std::string, 5>& cells) {
    std::cout << std::left << std::setw(static_cast<int>(widest)) << cells[0] << std::right << std::setw(10) << cells[1]
              << std::setw(9) << cells[2] << std::setw(10) << cells[3] << "  " << cells[4] << '\n';
  };
  print_row({"name", "download", "memory", "at least", "makes"});
  for (const Preset& preset : all) {
    print_row({preset.name, stated_bytes(preset.download_bytes), stated_bytes(preset.memory_bytes),
               stated_bytes(preset.least_memory_bytes), preset.title + (preset.path.empty() ? "" : " (your own)")});
  }
  std::cout << "\nWith less than a preset's memory, its weights stream from their files, which is slower.\n"
               "The memory is for a CPU with bf16. --dry-run gives the plan for this machine.\n"
               "`mutoscope presets NAME` shows one, and `mutoscope generate --preset NAME -p \"...\"` runs it.\n";
}

void print_one_preset(const Preset& preset) {
  const auto print_line = [](std::string_view label, const std::string& text) {
    if (!text.empty()) std::cout << std::left << std::setw(28) << label << text << '\n';
  };
  std::cout << preset.name << (preset.title.empty() ? "" : ": ") << preset.title << "\n\n";
  for (const std::string& text : {preset.notes, preset.licence}) std::cout << text << (text.empty() ? "" : "\n\n");
  print_line("file", preset.path);
  print_line("needs", needed_flags(preset));
  if (preset.download_bytes > 0) print_line("download", stated_bytes(preset.download_bytes));
  if (preset.memory_bytes > 0) print_line("memory", stated_bytes(preset.memory_bytes));
  if (preset.least_memory_bytes > 0) print_line("least memory", stated_bytes(preset.least_memory_bytes));
  for (const std::string& name : preset.templates) print_line("ComfyUI's template", name);
  // The values stay in JSON, which escapes any control characters.
  const auto print_value = [&](std::string_view label, const ordered_json& value) {
    print_line(label, value.dump(-1, ' ', false, ordered_json::error_handler_t::replace));
  };
  const ordered_json form = form_of(preset.setup);
  for (const auto& [key, value] : form.items()) {
    if (key != "loras") print_value(key, value);
  }
  for (const ordered_json& lora : written_loras(preset.setup.request.loras)) print_value("LoRA", lora);
}

int list_presets(const Arguments& arguments, const std::stop_token& stop) {
  if (!arguments.file.empty()) {
    const Preset preset = find_preset(arguments.file);
    arguments.json ? print_json(preset_as_json(preset)) : print_one_preset(preset);
    return 0;
  }
  ProgressBar bar;
  const std::vector<Preset> all = presets(bar.observer(stop));
  ordered_json list = ordered_json::array();
  for (const Preset& preset : all) list.push_back(preset_as_json(preset));
  arguments.json ? print_json({{"presets", list}}) : print_preset_table(all);
  return 0;
}

void add_preset_files(const Preset& preset, Setup& setup, Downloads& downloads) {
  PartNames parts = all_parts();
  parts.merge(parts_to_generate(setup.request, true));
  for (const std::string& need : preset.needs) {
    for (const std::string_view part : setting_named(alternatives_in(need).at(0)).parts) parts.emplace(part);
  }
  downloads.add_model(setup.options, parts, all_families());
  downloads.add_networks_of(setup.request);
}

// The result has the paths of the networks, by the names of their rows.
ordered_json paths_in(const Setup& setup) {
  ordered_json paths = ordered_json::object();
  const ordered_json form = form_of(setup);
  for (const auto& [key, value] : form.items()) {
    const SettingType type = find_option(key) != nullptr ? option_named(key).type : setting_named(key).type;
    if (type == SettingType::model_file) paths[key] = value;
  }
  for (const Lora& lora : setup.request.loras) paths["loras"].push_back(lora.path);
  return paths;
}

int download_files(const Arguments& arguments, const std::stop_token& stop) {
  const bool is_a_model = hub::name_in(arguments.file) && !arguments.file.ends_with(".json");
  const Preset preset = is_a_model ? Preset{.setup = {{.model = arguments.file}}} : find_preset(arguments.file);
  Setup setup = changed(preset.setup, {{arguments.options}, arguments.typed});
  ProgressBar bar;
  Downloads downloads(bar.observer(stop));
  is_a_model ? downloads.add_named(setup.options, all_families()) : add_preset_files(preset, setup, downloads);
  const int64_t bytes = downloads.missing_bytes();
  if (!arguments.dry_run) downloads.fetch();
  bar.clear();
  if (arguments.json) {
    print_json({{"download_bytes", bytes}, {"files", paths_in(setup)}});
  } else if (bytes == 0) {
    std::cout << "all the files of " << arguments.file << " are here already\n";
  } else {
    std::cout << (arguments.dry_run ? "would download " : "downloaded ") << stated_bytes(bytes) << " for "
              << arguments.file << '\n';
  }
  return 0;
}

}  // namespace

void add_preset_commands(const AddCommand& add_command, Arguments& arguments) {
  Flags list = add_command("presets", "List the presets, or show one", list_presets);
  list.path("name", arguments.file, "a preset, or its file")->type_name("NAME");
  list.flag("--json", arguments.json, "print one JSON object");

  Flags download = add_command("download", "Fetch a preset's or a model's files, and run nothing", download_files);
  download.path("name", arguments.file, "a preset, its file, or owner/name on Hugging Face")
      ->type_name("NAME")
      ->required();
  download.rows({"models_dir"}, arguments.options);
  download.flag("--dry-run", arguments.dry_run, "only say how much there is to download");
  download.flag("--json", arguments.json, "print the size and the files' paths as one JSON object");
}

}  // namespace mutoscope::cli
