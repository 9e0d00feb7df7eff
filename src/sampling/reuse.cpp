#include "sampling/reuse.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace mutoscope {

bool Reuse::skips(const std::function<Tensor()>& input, int64_t step, bool must_compute) {
  if (rule_.threshold <= 0) return false;
  const Tensor patches = input();
  if (patches.is_placeholder()) return false;
  if (const Tensor restored = std::exchange(restored_, {}); restored && restored.shape() == patches.shape())
    previous_ = network_->ops().upload(restored, patches.dtype());
  const bool may_skip = previous_ && step >= rule_.warmup && !must_compute;
  const Ranks& ranks = network_->ranks();
  if (may_skip && ranks.leads()) sum_ += change_to(patches);
  previous_ = patches;
  if (may_skip && ranks.agree(sum_ < rule_.threshold ? 1 : 0) == 1) return true;
  sum_ = 0;
  return false;
}

// The embeddings are far larger than the patches, so both steps' embeddings are recomputed, a slice at a time. One
// wrong skip shows in the video, so the means are f64.
double Reuse::change_to(const Tensor& patches) const {
  constexpr int64_t kRows = 512;
  double difference = 0;
  double size = 0;
  double count = 0;
  for (int64_t first = 0; first < patches.size(0); first += kRows) {
    const int64_t last = std::min(first + kRows, patches.size(0));
    const Tensor now = network_->ops().download(embed_(patches.slice(0, first, last)));
    const Tensor before = network_->ops().download(embed_(previous_.slice(0, first, last)));
    for (auto next = now.floats().begin(); const double value : before.floats()) {
      difference += std::abs(*next++ - value);
      size += std::abs(value);
    }
    count += static_cast<double>(now.count());
  }
  return difference / (size + 1e-8 * count);
}

}  // namespace mutoscope
