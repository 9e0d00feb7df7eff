#include "pipelines/networks.h"

namespace mutoscope {

template <typename Model, typename Config>
void Networks::open(std::unique_ptr<Network<Model>>& network, const std::string& name, const Config& config) {
  network = std::make_unique<Network<Model>>(ops_, model_.folder() / name, config);
  opened_.push_back(&network->weights);
}

Network<T5Encoder>& Networks::text_encoder() {
  if (!text_encoder_) open(text_encoder_, "text_encoder", model_.text_encoder());
  return *text_encoder_;
}

Network<wan::Transformer>& Networks::transformer(Expert expert) {
  auto& network = expert == Expert::high_noise ? high_noise_ : low_noise_;
  if (!network) open(network, model_.transformer_name(expert), model_.transformer(expert));
  return *network;
}

Network<wan::VaeDecoder>& Networks::vae() {
  if (!vae_) open(vae_, "vae", model_.vae());
  return *vae_;
}

int64_t Networks::loaded_bytes() const {
  int64_t total = 0;
  for (const WeightSet* weights : opened_) total += weights->loaded_bytes();
  return total;
}

void Networks::release(const WeightSet* except) {
  for (WeightSet* weights : opened_) {
    if (weights != except) weights->release();
  }
  ops_.backend().trim();
}

}  // namespace mutoscope
