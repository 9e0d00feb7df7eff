#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "serve.h"
#include "store.h"

namespace mutoscope::server {

// A Queue holds the jobs, and any thread may use it: clients add, read and delete jobs, and the one worker takes them
// in turn. The store's rows are the queue, so nothing is lost when the process ends.
class Queue {
 public:
  // Only the jobs for `model` run. Those that were running when the last server ended wait again, and keep their saved
  // state.
  Queue(Store& store, ServedModel model, const Config& config);

  std::string new_id();
  // Both functions throw a Refusal if the queue has no room for that many jobs. `add` gives each its position.
  void check_for_room(int64_t count);
  void add(std::vector<Video>& videos);

  std::optional<Video> find(const std::string& id);
  // If `batch` is not empty, only the takes of that batch are listed.
  std::vector<Video> list(const std::string& batch, const std::string& after, int64_t most, bool oldest_first);
  // The result is the latest preview of a running job, or empty before its first.
  std::string preview(const std::string& id);
  // `remove` also cancels a running job. It returns false if there was no such job.
  bool remove(const std::string& id);
  int64_t count(const char* status);

  struct Turn {
    Video video;
    std::stop_source cancel;
  };
  // `take` waits for a job, and returns nullopt after a stop.
  std::optional<Turn> take(const std::stop_token& stop);
  // The next server needs the running job's count of steps, to show how far its saved state has come.
  void keep_steps(int64_t steps);
  // If this server dies once the running job's video is whole, the next one completes the job from this outcome.
  void keep_outcome(const Video& video);
  void show_progress(int percent, std::optional<double> seconds_left);
  void show_preview(std::string image);
  // `video` is the job in its new state. If the disk is full, `end_turn` waits for room or for a stop.
  void end_turn(const Video& video, const std::stop_token& stop);

 private:
  struct Running {
    std::string id;
    std::stop_source cancel;
    bool is_deleted = false;
    int progress = 0;
    std::optional<std::chrono::steady_clock::time_point> expected_end;
    std::string preview;
  };
  using Lock = std::unique_lock<std::mutex>;

  void recover();
  void refuse_if_full(int64_t count);
  // The result has the values for a query of the jobs that wait for this model.
  Database::Row waiting_here() const { return {kQueued, model_.names, model_.fingerprint}; }
  bool is_running(const std::string& id) const { return running_ && running_->id == id; }
  Video as_of_now(Video video) const;
  void persist(Lock& lock, const std::stop_token& stop, const std::function<void()>& change);
  void expire(int64_t lifetime, const std::stop_token& stop);

  Store& store_;
  ServedModel model_;
  int64_t most_waiting_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::optional<Running> running_;
  std::jthread expirer_;
};

// The result is in seconds since 1970.
int64_t unix_time();

}  // namespace mutoscope::server
