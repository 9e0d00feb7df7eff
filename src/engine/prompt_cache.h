#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ranks/group.h"
#include "text/token_ids.h"

namespace mutoscope {

// A PromptCache holds the text encoder's last result, so that a batch's seeds share it. It is off until `allow`.
class PromptCache {
 public:
  using Encode = std::function<std::vector<Tensor>()>;

  // Embeddings are kept if they are small, or fit in `spare_bytes`.
  void allow(int64_t spare_bytes);
  void clear();
  // All of `ranks` make this call together. The tensors are on the host, and the caller must not change them.
  std::vector<Tensor> get(const std::vector<TokenIds>& texts, Group& ranks, const Encode& encode);

 private:
  std::optional<int64_t> most_bytes_;
  std::vector<TokenIds> texts_;
  std::vector<Tensor> embeddings_;
};

}  // namespace mutoscope
