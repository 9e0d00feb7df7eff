#include "model_files/published.h"

#include "families/ltx2/versions.h"

namespace mutoscope::parts {

Config wan_index(const Json& transformer) {
  const bool takes_picture = transformer["in_channels"].dimension() > transformer["out_channels"].dimension();
  const bool is_5b = transformer["out_channels"].dimension() == 48;
  return {{"expand_timesteps", is_5b}, {"boundary_ratio", takes_picture ? 0.9 : 0.875}};
}

Config wan_scheduler() {
  return {
      {"_class_name", "UniPCMultistepScheduler"}, {"prediction_type", "flow_prediction"}, {"use_flow_sigmas", true}};
}

std::optional<bool> is_named_distilled(const std::string& path) {
  const std::optional<Clue<bool>> distilled = is_distilled_ltx({.name = path});
  return distilled ? std::optional(distilled->value) : std::nullopt;
}

Config ltx_scheduler(bool distilled) {
  Config config{{"_class_name", "FlowMatchEulerDiscreteScheduler"}};
  if (distilled) return config;
  config.update({{"use_dynamic_shifting", true},
                 {"base_image_seq_len", 1024},
                 {"max_image_seq_len", 4096},
                 {"base_shift", 0.95},
                 {"max_shift", 2.05},
                 {"shift_terminal", 0.1}});
  return config;
}

}  // namespace mutoscope::parts
