#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/folder.h"
#include "formats/json.h"
#include "models/wan/config.h"
#include "mutoscope/request.h"
#include "sampling/schedule.h"
#include "text/t5.h"

namespace mutoscope {

// Wan 2.2 A14B has two transformers. A model with one has only the low-noise expert.
enum class Expert : uint8_t { high_noise, low_noise };

// A diffusers folder of a Wan pipeline. Each part is read when it is asked for, so that a job needs only its own parts.
class ModelFolder {
 public:
  // A path, or "demo".
  explicit ModelFolder(const std::string& model);

  const Folder& folder() const { return folder_; }
  bool has_two_experts() const { return has_two_experts_; }
  // The name of its subfolder.
  std::string transformer_name(Expert expert) const;
  wan::TransformerConfig transformer(Expert expert) const;
  wan::VaeConfig vae() const;
  T5Config text_encoder() const;
  SchedulerConfig scheduler() const;

  struct Strides {
    int64_t space;
    int64_t time;
  };
  // Works without the VAE's folder too.
  Strides strides() const;
  double default_fps() const;
  // Sets the size, the steps, the guidance and the change of experts.
  Request defaults() const;
  // The paths of all that is in it.
  std::vector<std::string> files() const;

 private:
  bool is_ti2v() const;

  Folder folder_;
  Json index_;
  bool has_two_experts_;
};

}  // namespace mutoscope
