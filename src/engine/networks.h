#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "engine/prompt_cache.h"
#include "model_files/model_folder.h"
#include "weights/weights.h"

namespace mutoscope {

struct AnyNetwork {
  AnyNetwork(std::string name, Ops& ops, Checkpoint checkpoint, const Ranks& ranks)
      : name(std::move(name)), weights(ops, std::move(checkpoint), ranks) {}
  AnyNetwork(const AnyNetwork&) = delete;
  AnyNetwork& operator=(const AnyNetwork&) = delete;
  virtual ~AnyNetwork() = default;

  std::string name;
  WeightSet weights;
};

template <typename Model>
struct Network final : AnyNetwork {
  Network(std::string name, Ops& ops, Checkpoint checkpoint, const Model::Config& config, const Ranks& ranks = {})
      : AnyNetwork(std::move(name), ops, std::move(checkpoint), ranks), model(config, weights) {}

  Model model;
};

// Networks holds a model's networks on one back end. Each is opened and checked on first use, which loads no weights.
class Networks {
 public:
  Networks(const NetworkSource& source, Ops& ops, Ranks ranks) : source_(source), ops_(ops), ranks_(std::move(ranks)) {}

  const NetworkSource& source() const { return source_; }
  const Ranks& ranks() const { return ranks_; }
  Ops& ops() const { return ops_; }
  PromptCache& prompt_cache() { return prompt_cache_; }

  // A job's transformer is in this part of the model.
  const std::string& transformer() const { return transformer_; }
  void use_transformer(std::string part) { transformer_ = std::move(part); }

  // `part` names the model's part to read, if that differs from `name`.
  template <typename Model>
  Network<Model>& get(const std::string& name, std::string_view part = {}) {
    if (!opened_.contains(name)) {
      if (part.empty()) part = name;
      const auto config = Model::Config::read(source_.config(part));
      opened_.emplace(name, std::make_unique<Network<Model>>(name, ops_, source_.checkpoint(part), config, ranks_));
      parts_.emplace(part);
    }
    return dynamic_cast<Network<Model>&>(*opened_.at(name));
  }

  // These parts of the model have been opened.
  const std::set<std::string>& parts() const { return parts_; }
  int64_t loaded_bytes() const;
  int64_t loaded_bytes(const std::string& name) const {
    return opened_.contains(name) ? opened_.at(name)->weights.loaded_bytes() : 0;
  }
  // Every network frees its weights, except the one given.
  void release(const AnyNetwork* except = nullptr);
  void unpin();

 private:
  const NetworkSource& source_;
  Ops& ops_;
  Ranks ranks_;
  std::map<std::string, std::unique_ptr<AnyNetwork>> opened_;
  std::set<std::string> parts_;
  std::string transformer_ = "transformer";
  PromptCache prompt_cache_;
};

}  // namespace mutoscope
