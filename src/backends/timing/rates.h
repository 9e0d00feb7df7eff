#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/timing/workload.h"

namespace mutoscope {

// Rates turn work into time on one back end. A task has the rate of the most similar one that has been timed, or else a
// typical rate for its kind. Typical rates suit comparing one part of a job with another, and no more.
class Rates {
 public:
  // No trial takes more memory than `most_bytes`.
  explicit Rates(Backend& backend, int64_t most_bytes = INT64_MAX);

  // `measure` times small versions of the tasks that take most of this work's time. It takes a second or two. Recent
  // results wait in `cache_folder`, unless that is empty.
  void measure(const Workload& work, const std::string& cache_folder);
  // `measure_first_use` comes before `measure`. It times fresh memory, and a few megabytes of these files, which may be
  // on the disk or in the system's cache. Its results are never kept.
  void measure_first_use(std::span<const std::string> paths);

  double seconds(const Workload& work) const;

 private:
  struct Timed {
    Task task;
    double rate;   // This is in units a second.
    int64_t time;  // This is in seconds since 1970.
  };
  struct Match {
    double rate;
    double distance;  // This is infinite for a typical rate.
  };

  static std::vector<Timed> parse(const std::string& text);
  std::string text() const;
  void measure_reading(std::span<const std::string> paths);
  Match match(const Task& task) const;
  // The result is 0 if the task can't be timed.
  double time(const Task& task) const;

  Backend& backend_;
  double most_bytes_;
  std::vector<Timed> timed_;
  std::map<Task::Kind, double> first_use_rates_;
};

}  // namespace mutoscope
