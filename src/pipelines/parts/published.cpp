#include "pipelines/parts/published.h"

#include <filesystem>

#include "core/text.h"

namespace mutoscope::parts {
namespace {

bool is_ti2v(const Json& transformer) {
  return transformer["in_channels"].dimension() == 48 && transformer["out_channels"].dimension() == 48;
}

}  // namespace

Config wan_index(const Json& transformer) {
  const bool takes_picture = transformer["in_channels"].dimension() > transformer["out_channels"].dimension();
  return {{"expand_timesteps", is_ti2v(transformer)}, {"boundary_ratio", takes_picture ? 0.9 : 0.875}};
}

Config wan_scheduler(const Json& transformer) {
  double shift = is_ti2v(transformer) ? 5 : 3;
  if (transformer["pos_embed_seq_len"]) shift = 16;  // FLF2V
  return {{"_class_name", "UniPCMultistepScheduler"},
          {"prediction_type", "flow_prediction"},
          {"use_flow_sigmas", true},
          {"flow_shift", shift}};
}

std::optional<bool> is_named_distilled(const std::string& path) {
  const std::string name = ascii_lowercase(std::filesystem::path(path).filename());
  if (name.find("distill") != std::string::npos) return true;
  return name.find("-dev") != std::string::npos || name.find("_dev") != std::string::npos ? std::optional(false)
                                                                                          : std::nullopt;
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
