#include "families/ltx2/conditions.h"

#include <algorithm>

namespace mutoscope::ltx2 {
namespace {

// A still reference serves every window.
Span part_of_reference(const Condition& reference, const Window& window) {
  const int64_t length = reference.latents.size(1);
  if (length == 1) return {0, 1};
  return {window.latents.start, std::min(window.latents.stop(), length) - window.latents.start};
}

}  // namespace

std::vector<Condition> conditions_in(const Window& window, const std::vector<Condition>& all, int64_t stride) {
  const int64_t end = window.first_frame + (window.latents.count - 1) * stride + 1;
  std::vector<Condition> own;
  for (Condition condition : all) {
    Span part = part_of_reference(condition, window);
    if (condition.kind == Condition::Kind::keyframe) {
      // Latent frame j starts at `start + j * stride`. A clip at frame 0 has the video's own grid, whose first latent
      // frame is shorter. The window takes those that start among its new frames.
      const int64_t start = condition.frame == 0 ? 1 - stride : condition.frame;
      const auto count_before = [&](int64_t frame) {
        return std::min(ceil_div(std::max<int64_t>(frame - start, 0), stride), condition.latents.size(1));
      };
      const int64_t first = window.known == 0 ? 0 : count_before(window.first_new_frame);
      part = {first, count_before(end) - first};
      if (window.known > 0) condition.frame = start + first * stride - window.first_frame;
    }
    if (part.count <= 0) continue;
    condition.latents = condition.latents.slice(1, part.start, part.stop());
    own.push_back(std::move(condition));
  }
  return own;
}

}  // namespace mutoscope::ltx2
