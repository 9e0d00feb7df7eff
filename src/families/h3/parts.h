#pragma once

#include "model_files/model_folder.h"

namespace mutoscope::h3 {

// The weights are opened first, since in upstream's folder a part's config makes sense only together with them.
template <typename Config>
Config config_of(const ModelFolder& model, std::string_view part) {
  model.checkpoint(part);
  return Config::read(model.config(part));
}

}  // namespace mutoscope::h3
