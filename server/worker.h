#pragma once

#include "adapters.h"
#include "metrics.h"
#include "queue.h"

namespace mutoscope::server {

// A Worker runs the jobs, one at a time, on the pipeline that stays loaded. Every rank has one.
class Worker {
 public:
  // All ranks make their workers together. Unless a flag splits the ranks, rank 0's `usual` job decides the split.
  Worker(const Config& config, const Request& usual, const std::stop_token& stop);

  // Rank 0 calls `log_notes` before any job, so that notes about the machine are logged once, for the operator.
  void log_notes(const Request& usual);
  // Rank 0 calls `lead`, which takes jobs from the queue and hands them to the other ranks until it is stopped.
  void lead(Queue& queue, const Store& store, Metrics& metrics, const std::stop_token& stop);
  // The other ranks call `follow`, which ends by throwing Cancelled.
  void follow(const std::stop_token& stop);

 private:
  Report make(Video& video, Queue& queue, const Store& store, const std::stop_token& cancel);
  // All ranks call `run_together` at once, and each runs rank 0's `job`.
  Report run_together(const std::string& job, Observer observer);

  const Config& config_;
  World& world_;
  Pipeline pipeline_;
};

}  // namespace mutoscope::server
