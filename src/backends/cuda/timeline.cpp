#include "backends/cuda/timeline.h"

#include <utility>

namespace mutoscope::cuda {

// Calls may nest, as when a benchmark times an operation that times itself.
void Timeline::time(const std::function<void()>& operation, double& seconds) try {
  Entry& entry = entries_[next_++ % entries_.size()];
  settle(entry);
  entry.start.record(stream_);
  operation();
  entry.stop.record(stream_);
  entry.seconds = &seconds;
} catch (...) {
  abandon();
  throw;
}

void Timeline::finish() try {
  for (Entry& entry : entries_) settle(entry);
  stream_.finish();
} catch (...) {
  abandon();
  throw;
}

void Timeline::settle(Entry& entry) {
  if (entry.seconds == nullptr) return;
  entry.stop.wait();
  *std::exchange(entry.seconds, nullptr) += entry.stop.seconds_since(entry.start);
}

// An error may unwind past the counters.
void Timeline::abandon() {
  for (Entry& entry : entries_) entry.seconds = nullptr;
}

}  // namespace mutoscope::cuda
