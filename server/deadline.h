#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace mutoscope::server {

// A Deadline requests a stop after `time`, or as soon as `other` is stopped.
class Deadline {
 public:
  Deadline(std::chrono::seconds time, const std::stop_token& other)
      : on_other_(other, [this] { source_.request_stop(); }), timer_([this, time](const std::stop_token& ended) {
          std::mutex mutex;
          std::unique_lock lock(mutex);
          std::condition_variable_any().wait_for(lock, ended, time, [] { return false; });
          source_.request_stop();
        }) {}

  std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
  std::stop_callback<std::function<void()>> on_other_;
  std::jthread timer_;
};

}  // namespace mutoscope::server
