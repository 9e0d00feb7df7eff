#pragma once

#include <optional>
#include <vector>

#include "engine/planner.h"

namespace mutoscope {

// TimeLeft follows a job's progress. The plan says how the parts of the job compare, and the steps so far set the pace.
class TimeLeft {
 public:
  // All work is in one unit, which may be any.
  struct Shares {
    std::vector<double> steps;  // These are the steps of one window. They are taken to be equal if this is empty.
    double denoise = 1;
    double decode = 0;  // This much comes after the last step.
  };

  explicit TimeLeft(Shares shares) : shares_(std::move(shares)) {}

  // `now` is the time in seconds. The result is the seconds that the whole job still needs.
  std::optional<double> update(const Progress& progress, double now);

 private:
  // The result is the fraction of the denoising that this many steps are.
  double fraction_after(double steps, int64_t total) const;
  std::optional<double> while_denoising(const Progress& progress, double seconds);
  std::optional<double> while_decoding(const Progress& progress, double seconds);

  Shares shares_;
  Progress last_{};
  double last_time_ = 0;
  // These three cover only the steps that have been seen to run.
  double steps_ = 0;
  double work_ = 0;
  double denoise_seconds_ = 0;
  double decode_seconds_ = 0;
  std::optional<double> left_;
};

// The result passes everything on to `observer`, with Progress::seconds_left filled in. A job that runs chunk by chunk
// decodes within its steps.
Observer with_time_left(Observer observer, const JobWork& work, bool is_chunked, Backend& backend);

}  // namespace mutoscope
