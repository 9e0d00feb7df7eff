#include "engine/time_left.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/timing/rates.h"
#include "platform/machine.h"

namespace mutoscope {

double TimeLeft::fraction_after(double steps, int64_t total) const {
  const std::vector<double>& each = shares_.steps;
  const int64_t count = std::ssize(each);
  const double window = std::reduce(each.begin(), each.end());
  if (window <= 0 || total % count != 0) return steps / static_cast<double>(total);
  const auto [windows, step] = std::div(static_cast<int64_t>(steps), count);
  const double within = std::reduce(each.begin(), each.begin() + step) + (steps - std::floor(steps)) * each[step];
  return (static_cast<double>(windows) + within / window) * static_cast<double>(count) / static_cast<double>(total);
}

std::optional<double> TimeLeft::while_denoising(const Progress& progress, double seconds) {
  constexpr double kFairSeconds = 5;
  constexpr double kFairSteps = 0.05;
  const double fraction = fraction_after(progress.done, progress.total);
  // A resumed run may leap over the steps that it has saved, which says nothing of the pace.
  if (const double steps = progress.done - last_.done; last_.stage == "denoise" && steps >= 0 && steps <= 1) {
    steps_ += steps;
    work_ += (fraction - fraction_after(last_.done, progress.total)) * shares_.denoise;
    denoise_seconds_ += seconds;
  }
  if (work_ <= 0 || steps_ < (denoise_seconds_ < kFairSeconds ? 1 : kFairSteps)) return {};
  return std::max((1 - fraction) * shares_.denoise + shares_.decode, 0.0) * denoise_seconds_ / work_;
}

// The first frames come at an uneven pace, so the decoder's own pace takes over from the plan's only as it goes on.
std::optional<double> TimeLeft::while_decoding(const Progress& progress, double seconds) {
  if (last_.stage == "decode") decode_seconds_ += seconds;
  const double fraction = progress.done / static_cast<double>(progress.total);
  if (work_ <= 0) return fraction > 0 ? std::optional(decode_seconds_ * (1 - fraction) / fraction) : std::nullopt;
  const double planned = shares_.decode * denoise_seconds_ / work_;
  return (1 - fraction) * ((1 - fraction) * planned + (fraction > 0 ? decode_seconds_ : 0));
}

std::optional<double> TimeLeft::update(const Progress& progress, double now) {
  const double seconds = now - std::exchange(last_time_, now);
  if (progress.total > 0 && progress.stage == "denoise") left_ = while_denoising(progress, seconds);
  if (progress.total > 0 && progress.stage == "decode") left_ = while_decoding(progress, seconds);
  last_ = progress;
  return left_;
}

Observer with_time_left(Observer observer, const JobWork& work, bool is_chunked, Backend& backend) {
  if (!observer.on_progress) return observer;
  const Rates typical(backend);
  TimeLeft::Shares shares{.denoise = typical.seconds(work.denoise),
                          .decode = is_chunked ? 0 : typical.seconds(work.decode)};
  for (const auto& [count, step] : work.steps) shares.steps.insert(shares.steps.end(), count, typical.seconds(step));
  observer.on_progress = [time_left = std::make_shared<TimeLeft>(std::move(shares)), clock = Stopwatch(),
                          show = observer.on_progress](Progress progress) {
    progress.seconds_left = time_left->update(progress, clock.seconds());
    show(progress);
  };
  return observer;
}

}  // namespace mutoscope
