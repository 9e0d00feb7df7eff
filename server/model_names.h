#pragma once

#include "video.h"

// Presets and records name a model's files. A client can't choose those, but may name the ones that are served.
namespace mutoscope::server {

// The result is true for the name of a row that gives a network, such as "vae" or "upsampler".
bool names_a_network(std::string_view row);
// Folders and revisions don't count, since the same file may come from the hub or from the operator's own folder.
bool is_served(const Config& config, std::string_view row, const std::string& name);
// The result is true if the server runs the transformers that `options` name.
bool has_served_transformers(const Config& config, const Options& options);
// The result has the rows that name the served transformers, with no folder in them.
ordered_json served_transformers(const Config& config);

}  // namespace mutoscope::server
