#include "engine/prompt_cache.h"

#include <algorithm>

namespace mutoscope {

// The plan's allowance for the program covers what is small.
void PromptCache::allow(int64_t spare_bytes) {
  constexpr int64_t kSmallBytes = 20'000'000;
  most_bytes_ = std::max(spare_bytes, kSmallBytes);
}

void PromptCache::clear() {
  texts_.clear();
  embeddings_.clear();
}

std::vector<Tensor> PromptCache::get(const std::vector<TokenIds>& texts, Group& ranks, const Encode& encode) {
  if (!most_bytes_) return encode();
  // Ranks share the encoder's work, so all must run it if any has to.
  const Tensor misses = Tensor::zeros({1});
  misses.floats()[0] = texts == texts_ ? 0 : 1;
  ranks.sum(misses);
  if (misses.floats()[0] > 0) {
    clear();
    embeddings_ = encode();
    texts_ = texts;
  }
  std::vector<Tensor> embeddings = embeddings_;
  int64_t bytes = 0;
  for (const Tensor& one : embeddings) bytes += one.bytes();
  if (bytes > *most_bytes_) clear();
  return embeddings;
}

}  // namespace mutoscope
