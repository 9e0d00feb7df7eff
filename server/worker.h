#pragma once

#include "adapters.h"
#include "metrics.h"
#include "queue.h"

namespace mutoscope::server {

// Runs the jobs, one at a time, on the pipeline that stays loaded. Every rank has one.
class Worker {
 public:
  explicit Worker(const Config& config);

  // For rank 0, before any job. What there is to say of the machine is said once, and is for the operator.
  void log_notes(const Request& usual);
  // For rank 0: takes jobs from the queue and hands them to the other ranks, until the stop.
  void lead(Queue& queue, const Store& store, Metrics& metrics, const std::stop_token& stop);
  // For the others. It ends with Cancelled.
  void follow(const std::stop_token& stop);

 private:
  Report make(Video& video, Queue& queue, const Store& store, const std::stop_token& cancel);
  // All ranks call it together, and get rank 0's job.
  Report run_together(const std::string& job, Observer observer);

  const Config& config_;
  World& world_;
  Pipeline pipeline_;
};

}  // namespace mutoscope::server
