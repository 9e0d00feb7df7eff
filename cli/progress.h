#pragma once

#include <map>
#include <string>
#include <vector>

#include "mutoscope/pipeline.h"
#include "platform/machine.h"

namespace mutoscope::cli {

// "4.2 s", "3 min 20 s" or "2 h 5 min"
std::string format_duration(double seconds);

// Shows progress on stderr: a bar that redraws on a terminal, and a plain line now and then anywhere else.
class ProgressBar {
 public:
  explicit ProgressBar(bool shows = true);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    release_notes();
    clear();
  }

  // It must not outlive the bar.
  Observer observer(const std::stop_token& stop);
  // Keeps notes back until the summary has come, so that a run opens with that line.
  void hold_notes() { holds_notes_ = true; }
  // Takes the bar off the terminal, so that something else can be printed.
  void clear();

 private:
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
  std::string stage_;
  // Kept by stage, since loading the second expert interrupts denoising.
  std::map<std::string, double> seconds_;
};

}  // namespace mutoscope::cli
