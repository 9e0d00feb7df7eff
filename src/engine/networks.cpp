#include "engine/networks.h"

namespace mutoscope {

int64_t Networks::loaded_bytes() const {
  int64_t total = 0;
  for (const auto& [name, network] : opened_) total += network->weights.loaded_bytes();
  return total;
}

void Networks::unpin() {
  for (const auto& [name, network] : opened_) network->weights.unpin();
}

void Networks::release(const AnyNetwork* except) {
  for (const auto& [name, network] : opened_) {
    if (network.get() != except) network->weights.release();
  }
  ops_.backend().trim();
}

}  // namespace mutoscope
