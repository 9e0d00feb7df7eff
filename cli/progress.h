#pragma once

#include <map>
#include <string>
#include <vector>

#include "mutoscope/pipeline.h"
#include "platform/machine.h"

namespace mutoscope::cli {

// The result looks like "4.2 s", "3 min 20 s" or "2 h 5 min".
std::string format_duration(double seconds);
// The result suits a guess, and looks like "40 seconds", "3.5 minutes" or "12 hours".
std::string format_roughly(double seconds);

// Progress goes to stderr, as a bar that redraws on a terminal, and as an occasional plain line anywhere else.
class ProgressBar {
 public:
  explicit ProgressBar(bool shows = true);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    release_notes();
    clear();
  }

  // The observer must not outlive the bar.
  Observer observer(const std::stop_token& stop);
  // Notes are held back until the summary has come, so that a run opens with that line.
  void hold_notes() { holds_notes_ = true; }
  // `clear` takes the bar off the terminal, so that something else can be printed.
  void clear();

 private:
  // A resumed download or run starts above 0, so only the progress that has been seen counts.
  struct Pace {
    double seconds = 0;
    double done = 0;
  };

  void update(const Progress& progress);
  void note(const std::string& text);
  void summary(const std::string& text);
  void release_notes();

  bool shows_;
  bool on_terminal_;
  bool drawn_ = false;
  bool holds_notes_ = false;
  std::vector<std::string> held_notes_;
  Stopwatch clock_;
  double last_update_ = 0;
  double last_shown_ = 0;
  double last_done_ = 0;
  std::string stage_;
  // Time is kept by stage, since loading the second expert interrupts denoising.
  std::map<std::string, Pace> paces_;
};

}  // namespace mutoscope::cli
