#include "planners.h"

#include <algorithm>

#include "platform/machine.h"

namespace mutoscope::server {
namespace {

constexpr int64_t kSpareAdapterBytes = int64_t{32} << 20;

}  // namespace

Options for_planning(Options options) {
  options.backend = "reference";
  options.type = "f32";
  options.max_memory = int64_t{1} << 60;
  options.adapter_mode = "immediately";
  return options;
}

Planners::Planner::Planner(const Config& config)
    : pipeline(for_planning(config.options), Launch{.model = config.launch.model,
                                                    .image_bytes = image_bytes(config),
                                                    .spare_lora_bytes = kSpareAdapterBytes}) {}

int64_t Planners::image_bytes(const Config& config) {
  return std::min(config.options.max_memory.value_or(INT64_MAX), available_memory() / kMostWithUploads);
}

Planners::Planners(const Config& config) {
  for (int i = 0; i < free_for_uploads_ + free_for_others_; ++i) planners_.emplace_back(config);
}

std::shared_ptr<Planners::Planner> Planners::take(bool has_uploads, const std::stop_token& stop) {
  int& free = has_uploads ? free_for_uploads_ : free_for_others_;
  std::unique_lock lock(mutex_);
  if (!given_back_.wait(lock, stop, [&free] { return free > 0; })) throw Cancelled("interrupted");
  Planner& planner = *std::ranges::find(planners_, false, &Planner::is_taken);
  planner.is_taken = true;
  --free;
  lock.unlock();
  return {&planner, [this, &free](Planner* taken) {
            // LoRAs that stayed bound would be held twice, here and by the worker.
            taken->pipeline.bind({});
            const std::scoped_lock again(mutex_);
            taken->is_taken = false;
            ++free;
            given_back_.notify_all();
          }};
}

}  // namespace mutoscope::server
