#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "serve.h"
#include "store.h"

namespace mutoscope::server {

// The jobs, for any thread: clients add, read and delete them, and the one worker takes them in turn. The store's rows
// are the queue, so nothing is lost with the process.
class Queue {
 public:
  // Only the jobs for `model` run. Those that were running when the last server ended wait again.
  Queue(Store& store, ServedModel model, const Config& config);

  std::string new_id();
  // Both throw a Refusal if the queue is full.
  void check_for_room();
  void add(const Video& video);

  std::optional<Video> find(const std::string& id);
  std::vector<Video> list(const std::string& after, int64_t most, bool oldest_first);
  // The latest of a job that is running. Empty before the first.
  std::string preview(const std::string& id);
  // Cancels it too. Says whether there was such a job.
  bool remove(const std::string& id);
  int64_t count(const char* status);

  struct Turn {
    Video video;
    std::stop_source cancel;
  };
  // Waits for a job. Nothing after a stop.
  std::optional<Turn> take(const std::stop_token& stop);
  void show_progress(int percent);
  void show_preview(std::string image);
  // Ends the turn, with the job in its new state. It waits out a full disk, unless it is stopped.
  void end_turn(const Video& video, const std::stop_token& stop);

 private:
  struct Running {
    std::string id;
    std::stop_source cancel;
    bool is_deleted = false;
    int progress = 0;
    std::string preview;
  };
  using Lock = std::unique_lock<std::mutex>;

  void recover();
  void refuse_if_full();
  // The values for a query of the jobs that wait for this model.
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

// In seconds since 1970.
int64_t unix_time();

}  // namespace mutoscope::server
