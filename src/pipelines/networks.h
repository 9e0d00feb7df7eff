#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/wan/transformer.h"
#include "models/wan/vae.h"
#include "pipelines/model_folder.h"
#include "text/t5.h"

namespace mutoscope {

template <typename Model>
struct Network {
  template <typename Config>
  Network(Ops& ops, const Folder& folder, const Config& config)
      : weights(ops, open_checkpoint(folder)), model(config, weights) {}

  WeightSet weights;
  Model model;
};

// A model's networks on one back end. Each is opened and checked when it is first asked for, and loads nothing yet.
class Networks {
 public:
  Networks(const ModelFolder& model, Ops& ops) : model_(model), ops_(ops) {}

  Ops& ops() const { return ops_; }
  Network<T5Encoder>& text_encoder();
  Network<wan::Transformer>& transformer(Expert expert);
  Network<wan::VaeDecoder>& vae();

  int64_t loaded_bytes() const;
  // Frees the weights of all, or of all but one.
  void release(const WeightSet* except = nullptr);

 private:
  template <typename Model, typename Config>
  void open(std::unique_ptr<Network<Model>>& network, const std::string& name, const Config& config);

  const ModelFolder& model_;
  Ops& ops_;
  std::unique_ptr<Network<T5Encoder>> text_encoder_;
  std::unique_ptr<Network<wan::Transformer>> high_noise_;
  std::unique_ptr<Network<wan::Transformer>> low_noise_;
  std::unique_ptr<Network<wan::VaeDecoder>> vae_;
  std::vector<WeightSet*> opened_;
};

}  // namespace mutoscope
