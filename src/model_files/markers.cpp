#include "model_files/markers.h"

namespace mutoscope::parts {

Checkpoint without_markers(Checkpoint weights) {
  constexpr std::string_view kModelType = ".model_type.";
  std::erase_if(weights.tensors, [&](const auto& entry) {
    const std::string name = "." + entry.first;
    if (const size_t at = name.find(kModelType); at != std::string::npos) {
      for (auto& [path, metadata] : weights.files) metadata.emplace("model_type", name.substr(at + kModelType.size()));
      return true;
    }
    // An empty weight or bias is damage, which the model reports.
    const bool is_parameter = name.ends_with(".weight") || name.ends_with(".bias");
    const bool is_empty = element_count(entry.second.shape) == 0 && !is_parameter;
    return is_empty || name.ends_with(".model_type") || (name.ends_with("__") && name.find(".__") != std::string::npos);
  });
  return weights;
}

}  // namespace mutoscope::parts
