#pragma once

#include "model_files/model_folder.h"

namespace mutoscope::magi {

struct Found {
  Folder folder;
  ModelFolder::Parts parts;
  std::string config_file;
};

// MAGI-1 has no index: its config comes with the makers' code, and names folders of their choosing. This looks there
// and in the published layout. It gives nothing if the options name some other model.
// The path of the part "special_tokens" is that of the makers' special_tokens.npz, or is empty if there is none.
std::optional<Found> find_parts(const Options& options);

}  // namespace mutoscope::magi
