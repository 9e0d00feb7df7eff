#pragma once

#include <array>
#include <functional>

#include "backends/cuda/runtime.h"

namespace mutoscope::cuda {

// Times operations by the device's clock. It also keeps the host at most two or three blocks ahead: enough to keep the
// GPU busy and to upload the next weights, and little enough that progress is true and Ctrl-C is prompt.
class Timeline {
 public:
  explicit Timeline(const Stream& stream) : stream_(stream) {}

  void time(const std::function<void()>& operation, double& seconds);
  void finish();

 private:
  struct Entry {
    Event start{Event::Timed::yes};
    Event stop{Event::Timed::yes};
    double* seconds = nullptr;  // null once settled
  };

  static void settle(Entry& entry);
  void abandon();

  const Stream& stream_;
  std::array<Entry, 48> entries_;
  size_t next_ = 0;
};

}  // namespace mutoscope::cuda
