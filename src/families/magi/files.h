#pragma once

#include <optional>
#include "model_files/assembly.h"

namespace mutoscope::magi {

// Both functions implement the `Family` hooks of the same names.
std::vector<std::string> upstream_weights(const Folder& folder);

// MAGI-1 has no index: its config comes with the upstream code, and names folders that upstream chose. The search
// covers those folders and the published layout. The part "special_tokens" has the path of upstream's
// special_tokens.npz, or an empty path if there is none.
std::optional<UpstreamModel> find_upstream_model(const Options& options, Families families);

}  // namespace mutoscope::magi
