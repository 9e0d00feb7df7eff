#pragma once

#include <optional>
#include "model_files/assembly.h"

namespace mutoscope::magi {

// These are the hooks of Family that have the same names.
std::vector<std::string> upstream_weights(const Folder& folder);

// MAGI-1 has no index: its config comes with the upstream code, and names folders that upstream chose. This looks there
// and in the published layout. The path of the part "special_tokens" is that of the upstream special_tokens.npz, or is
// empty if there is none.
std::optional<UpstreamModel> find_upstream_model(const Options& options, Families families);

}  // namespace mutoscope::magi
