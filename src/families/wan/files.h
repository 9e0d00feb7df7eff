#pragma once

#include <optional>
#include "model_files/assembly.h"

namespace mutoscope::wan {

// These are the hooks of Family that have the same names.
std::vector<std::string> upstream_weights(const Folder& folder);
std::optional<UpstreamModel> find_upstream_model(const Options& options, Families families);
bool could_replace(const parts::Component& given, const Folder& model);
void complete(Assembly& assembly);

}  // namespace mutoscope::wan
