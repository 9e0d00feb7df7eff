#include "output/preview.h"

#include <algorithm>
#include <cmath>

#include "engine/planner.h"
#include "output/output.h"

namespace mutoscope {
namespace {

constexpr int64_t kLongestSide = 384;
// Previews are spaced out until each costs at most this fraction of the work of the steps between them.
constexpr double kShareOfWork = 0.1;

// The result averages squares of `factor` pixels a side, which are cut short at the edges.
Tensor shrunk(const Tensor& frame, int64_t factor) {
  const int64_t height = frame.size(0);
  const int64_t width = frame.size(1);
  const Tensor small = Tensor::zeros({ceil_div(height, factor), ceil_div(width, factor), 3});
  const std::span<const float> from = frame.floats();
  const std::span<float> to = small.floats();
  const auto extent = [factor](int64_t at, int64_t size) { return std::min(factor, size - at / factor * factor); };
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const auto area = static_cast<float>(extent(y, height) * extent(x, width));
      for (int64_t channel = 0; channel < 3; ++channel) {
        float& sum = to[(y / factor * small.size(1) + x / factor) * 3 + channel];
        sum = std::min(sum + from[(y * width + x) * 3 + channel] / area, 1.0F);
      }
    }
  }
  return small;
}

Tensor middle_of(const Tensor& video, const Recipe& recipe) {
  const Span middle = recipe.preview_frames(video.size(1));
  return convert(video.slice(1, middle.start, middle.stop()), DType::f32);
}

}  // namespace

void show_preview(const Tensor& frame, int64_t index, const Observer& observer) {
  const Tensor small = shrunk(frame, ceil_div(std::max(frame.size(0), frame.size(1)), kLongestSide));
  observer.on_preview({index, small.size(1), small.size(0), small.floats()});
}

Previewer::Previewer(const Recipe& recipe, Networks& networks, const Job& job, const Report& report,
                     int64_t spare_bytes, std::optional<int64_t> interval, const Observer& observer)
    : recipe_(recipe), networks_(networks), observer_(observer), steps_(job.steps()), middle_frame_(report.frames / 2) {
  // With no memory limit, the frame is planned whole. Tiles would have to wait on disk.
  Planner planner(networks, networks.ranks(), {.available = INT64_MAX, .held = 0, .chosen = true});
  recipe.decoding_of({middle_of(job.placeholders().video, recipe)})->plan(planner);
  const Plan::Network& vae = planner.plan().networks.back();
  if (vae.peak_bytes > spare_bytes) {
    notes_to(observer)("there are no previews, as the VAE does not fit beside the transformer");
    return;
  }
  double step_flops = 0;
  for (const Plan::Network& network : report.plan.networks) {
    if (is_transformer(network)) step_flops += network.flops / static_cast<double>(steps_);
  }
  interval_ = interval.value_or(
      std::llround(std::clamp(std::ceil(vae.flops / (kShareOfWork * step_flops)), 1.0, static_cast<double>(steps_))));
}

void Previewer::operator()(int64_t step, const Tensor& clean_video) const {
  // Intervals count from the end, since the last preview stands for the video while the video is decoded.
  if (!interval_ || (steps_ - 1 - step) % *interval_ != 0) return;
  const Latents clean{middle_of(clean_video, recipe_)};
  Report::Cache unused;
  const Hooks hooks{.load = [](AnyNetwork& vae) { vae.weights.load(Planner::ignore); }, .cache = unused};
  const std::unique_ptr<Decoding> decoding = recipe_.decoding_of(clean);
  int64_t frames_to_skip = decoding->format(1).frames / 2;
  decoding->decode_frames(networks_, clean, hooks, "", [&](const Tensor& frame) {
    if (frames_to_skip-- != 0) return;
    // A damaged VAE is left for the real decoding to report, which saves the latents.
    if (!all_finite(frame)) return;
    settle_frame(frame, middle_frame_);
    show_preview(frame, middle_frame_, observer_);
  });
}

}  // namespace mutoscope
