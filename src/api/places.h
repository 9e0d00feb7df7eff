#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "mutoscope/pipeline.h"
#include "settings/record.h"

// A record holds no path. So that a remake on this machine needs none either, the user's cache has a link to each file
// that a record names, under the file's fingerprint. A link is only a hint, and whoever follows it checks the file.
namespace mutoscope {

// A cache that can't be written is no error.
void remember_places(const Options& options, const Request& request, std::span<const Binding> bindings,
                     const ModelStamp& model);

std::optional<std::string> place_of_file(const std::string& fingerprint);
// `option` is the name of the row that gave the model, or one of its parts. `name` is its value in the record.
std::optional<std::string> place_of_part(std::string_view option, const std::string& name, const ModelStamp& model);

}  // namespace mutoscope
