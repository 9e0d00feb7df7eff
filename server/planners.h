#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>

#include "adapters.h"

namespace mutoscope::server {

// Planning takes no GPU. The free memory depends on what is loaded, so memory is checked only when a job runs.
Options for_planning(Options options);

// Planners is a pool of pipelines that only plan, and never load a weight. Each serves one request at a time. An upload
// can take long to decode, so only some pipelines take jobs with uploads, and one is always left for the other jobs.
class Planners {
 public:
  struct Planner {
    explicit Planner(const Config& config);

    Pipeline pipeline;
    bool is_taken = false;
  };

  static constexpr int kMostWithUploads = 2;
  // The result is the memory that reading one job's uploads may take just now.
  static int64_t image_bytes(const Config& config);

  explicit Planners(const Config& config);

  // Any thread may call `take`. It waits for a free planner, and a stop ends the wait with Cancelled. The planner
  // returns to the pool when the result is dropped.
  std::shared_ptr<Planner> take(bool has_uploads, const std::stop_token& stop);

 private:
  std::mutex mutex_;
  std::condition_variable_any given_back_;
  std::list<Planner> planners_;
  int free_for_uploads_ = kMostWithUploads;
  int free_for_others_ = 1;
};

}  // namespace mutoscope::server
