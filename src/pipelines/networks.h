#pragma once

#include <map>
#include <memory>
#include <string>

#include "pipelines/model_folder.h"
#include "weights/weights.h"

namespace mutoscope {

struct AnyNetwork {
  AnyNetwork(std::string name, Ops& ops, Checkpoint checkpoint)
      : name(std::move(name)), weights(ops, std::move(checkpoint)) {}
  AnyNetwork(const AnyNetwork&) = delete;
  AnyNetwork& operator=(const AnyNetwork&) = delete;
  virtual ~AnyNetwork() = default;

  std::string name;
  WeightSet weights;
};

template <typename Model>
struct Network final : AnyNetwork {
  Network(std::string name, Ops& ops, Checkpoint checkpoint, const Model::Config& config)
      : AnyNetwork(std::move(name), ops, std::move(checkpoint)), model(config, weights) {}

  Model model;
};

// A model's networks on one back end. Each is opened and checked when it is first asked for, and loads nothing yet.
class Networks {
 public:
  Networks(const ModelFolder& model, Ops& ops) : model_(model), ops_(ops) {}

  Ops& ops() const { return ops_; }

  // `part` is the model's, if that has another name.
  template <typename Model>
  Network<Model>& get(const std::string& name, std::string_view part = {}) {
    if (!opened_.contains(name)) {
      if (part.empty()) part = name;
      const auto config = Model::Config::read(model_.config(part));
      opened_.emplace(name, std::make_unique<Network<Model>>(name, ops_, model_.checkpoint(part), config));
    }
    return dynamic_cast<Network<Model>&>(*opened_.at(name));
  }

  int64_t loaded_bytes() const;
  int64_t loaded_bytes(const std::string& name) const {
    return opened_.contains(name) ? opened_.at(name)->weights.loaded_bytes() : 0;
  }
  // Frees the weights of all, or of all but one.
  void release(const AnyNetwork* except = nullptr);

 private:
  const ModelFolder& model_;
  Ops& ops_;
  std::map<std::string, std::unique_ptr<AnyNetwork>> opened_;
};

}  // namespace mutoscope
