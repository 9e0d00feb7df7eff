#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>

#include "mutoscope/presets.h"

// A preset's file is a JSON object in the form of job_form.h, with a few more keys. docs/presets.md describes it.
namespace mutoscope {

constexpr size_t kLongestPreset = size_t{1} << 20;

// These keys of a preset's file are not settings.
constexpr std::array kDescribingKeys{"name",  "title", "notes",          "licence",      "templates",
                                     "needs", "base",  "download_bytes", "memory_bytes", "least_memory_bytes"};

// The function gives the preset that a file names as its "base".
using BaseFinder = std::function<Preset(const std::string& name_or_file)>;

// Relative paths in the text start from the folder of `path`, which may be empty. Without `find_base`, a text that has
// a base is refused. Each mistake throws an InputError that names the file, or else `name`.
Preset read_preset(std::string_view text, const std::string& name, const std::string& path = "",
                   const BaseFinder& find_base = {});

bool names_a_preset_file(std::string_view name_or_file);

// The result has the settings of which an item of Preset::needs asks for one.
std::vector<std::string> alternatives_in(const std::string& need);

}  // namespace mutoscope
