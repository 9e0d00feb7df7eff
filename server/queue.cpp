#include "queue.h"

#include <cmath>

#include "log.h"
#include "refusal.h"
#include "saved_work.h"

namespace mutoscope::server {
namespace {

using namespace std::chrono_literals;

// A job that takes the server down would otherwise do so after every restart. A job that keeps getting further is only
// unlucky, and comes to an end by itself.
constexpr int64_t kMostStarts = 3;

constexpr const char* kWaitingHere = "status = ? AND model = ? AND fingerprint IN ('', ?)";

constexpr auto kNever = [] { return false; };

}  // namespace

int64_t unix_time() {
  return std::chrono::duration_cast<std::chrono::seconds>(std::chrono::system_clock::now().time_since_epoch()).count();
}

Queue::Queue(Store& store, ServedModel model, const Config& config)
    : store_(store), model_(std::move(model)), most_waiting_(config.limits.queue) {
  recover();
  if (config.lifetime)
    expirer_ =
        std::jthread([this, lifetime = *config.lifetime](const std::stop_token& stop) { expire(lifetime, stop); });
}

void Queue::recover() {
  for (Video& video : store_.select("status = ?", {kInProgress})) {
    if (has_its_results(store_, video) && store_.take_outcome(video)) {
      keep_results(store_, video);
      video.status = kCompleted;
      video.completed_at = unix_time();
      store_.update(video);
      continue;
    }
    video.status = kQueued;
    keep_saved_work(store_, video);
    const int64_t saved_steps = saved_steps_of(store_, video);
    if (saved_steps > video.saved_steps) video.starts = 0;
    video.saved_steps = saved_steps;
    if (video.starts >= kMostStarts) {
      video.status = kFailed;
      video.completed_at = unix_time();
      video.error_code = "server_died";
      video.error_message = concat("the server died ", video.starts,
                                   " times in a row before this job got any further, perhaps for want of memory. ",
                                   "Make a smaller video");
      log_line(video.id, " failed: ", video.error_message);
    }
    store_.update(video);
  }
  if (const int64_t others = store_.count("status = ?", {kQueued}) - store_.count(kWaitingHere, waiting_here());
      others > 0)
    log_line("note: jobs for another model wait until that is served again, or they are deleted: ", others);
}

std::string Queue::new_id() {
  const Lock lock(mutex_);
  return store_.new_id();
}

void Queue::refuse_if_full(int64_t count) {
  const int64_t room = most_waiting_ - store_.count(kWaitingHere, waiting_here());
  if (count <= room) return;
  throw Refusal(429, "queue_full",
                room > 0
                    ? concat("the batch has ", count, " takes, but the queue has room for ", room,
                             ". Ask for fewer, or try again when some jobs are done")
                    : concat("the queue is full, at its limit of ", most_waiting_, ". Try again when a job is done"));
}

void Queue::check_for_room(int64_t count) {
  const Lock lock(mutex_);
  refuse_if_full(count);
}

void Queue::add(std::vector<Video>& videos) {
  const Lock lock(mutex_);
  refuse_if_full(std::ssize(videos));
  store_.insert(videos);
  for (Video& video : videos) video = as_of_now(std::move(video));
  added_.notify_all();
}

Video Queue::as_of_now(Video video) const {
  if (video.saved_steps > 0 && video.steps >= video.saved_steps)
    video.progress = percent_of({"denoise", static_cast<double>(video.saved_steps), video.steps});
  if (is_running(video.id)) {
    video.progress = std::max(video.progress, running_->progress);
    if (const auto end = running_->expected_end)
      video.seconds_left = std::max((*end - std::chrono::steady_clock::now()) / 1.0s, 0.0L);
  }
  const auto& [names, fingerprint] = video.model;
  const bool has_other_weights = !fingerprint.empty() && fingerprint != model_.fingerprint;
  if (video.status == kQueued && (names != model_.names || has_other_weights)) {
    video.notes.push_back(concat("it waits for a server with the model that it was sent to, ", names,
                                 names == model_.names ? ". This one has the same name, but other weights" : ""));
  } else if (video.status == kQueued) {
    Database::Row values = waiting_here();
    values.emplace_back(video.id);
    video.position = store_.count(concat(kWaitingHere, " AND id <= ?"), values);
  }
  return video;
}

std::optional<Video> Queue::find(const std::string& id) {
  const Lock lock(mutex_);
  std::vector<Video> found = store_.select("id = ?", {id});
  return found.empty() ? std::nullopt : std::optional(as_of_now(std::move(found[0])));
}

std::vector<Video> Queue::list(const std::string& batch, const std::string& after, int64_t most, bool oldest_first) {
  const Lock lock(mutex_);
  const std::string beyond_all = "~";
  std::vector<Video> videos = store_.select(
      concat("? IN ('', batch) AND ", oldest_first ? "id > ? ORDER BY id" : "id < ? ORDER BY id DESC", " LIMIT ?"),
      {batch, after.empty() && !oldest_first ? beyond_all : after, most});
  for (Video& video : videos) video = as_of_now(std::move(video));
  return videos;
}

std::string Queue::preview(const std::string& id) {
  const Lock lock(mutex_);
  return is_running(id) && !running_->is_deleted ? running_->preview : "";
}

bool Queue::remove(const std::string& id) {
  const Lock lock(mutex_);
  if (store_.count("id = ?", {id}) == 0) return false;
  // The files go first, since on a full disk even deleting a row needs room.
  if (!is_running(id)) store_.remove_files(id);
  store_.erase({id});
  if (is_running(id)) {
    running_->is_deleted = true;
    running_->cancel.request_stop();
  }
  return true;
}

int64_t Queue::count(const char* status) {
  const Lock lock(mutex_);
  return store_.count("status = ?", {status});
}

void Queue::persist(Lock& lock, const std::stop_token& stop, const std::function<void()>& change) {
  for (bool has_told = false;; has_told = true) {
    try {
      return change();
    } catch (const RunError& error) {
      if (!has_told) log_line(error.what(), ". The jobs wait until it can be written");
    }
    added_.wait_for(lock, stop, 1s, kNever);
    if (stop.stop_requested()) return;
  }
}

std::optional<Queue::Turn> Queue::take(const std::stop_token& stop) {
  Lock lock(mutex_);
  std::optional<Turn> turn;
  const auto start_the_next = [&] {
    for (Video& video : store_.select(concat(kWaitingHere, " ORDER BY id LIMIT 1"), waiting_here())) {
      video.status = kInProgress;
      video.starts += 1;
      store_.update(video);
      turn.emplace(std::move(video));
      running_.emplace(turn->video.id, turn->cancel);
    }
  };
  added_.wait(lock, stop, [&] {
    if (!stop.stop_requested()) persist(lock, stop, start_the_next);
    return turn.has_value();
  });
  return turn;
}

void Queue::keep_steps(int64_t steps) try {
  const Lock lock(mutex_);
  store_.set_steps(running_->id, steps);
} catch (const RunError& error) {
  log_line("note: ", error.what());  // The job can do without.
}

void Queue::keep_outcome(const Video& video) try {
  const Lock lock(mutex_);
  store_.set_outcome(video);
} catch (const RunError& error) {
  log_line("note: ", error.what());  // The job can do without.
}

void Queue::show_progress(int percent, std::optional<double> seconds_left) {
  const Lock lock(mutex_);
  // A step can take minutes, so the time left counts down between two reports.
  if (seconds_left)
    running_->expected_end =
        std::chrono::steady_clock::now() + std::chrono::milliseconds(std::llround(std::min(*seconds_left, 1e9) * 1000));
  running_->progress = std::max(running_->progress, percent);
}

void Queue::show_preview(std::string image) {
  const Lock lock(mutex_);
  running_->preview = std::move(image);
}

void Queue::end_turn(const Video& video, const std::stop_token& stop) {
  Lock lock(mutex_);
  persist(lock, stop, [&] { running_->is_deleted ? store_.remove_files(video.id) : store_.update(video); });
  running_.reset();
}

void Queue::expire(int64_t lifetime, const std::stop_token& stop) {
  Lock lock(mutex_);
  while (!stop.stop_requested()) {
    persist(lock, stop, [&] {
      // Only a few jobs expire at a time, so that clients get their turn at the lock.
      std::vector<std::string> ids;
      for (const Video& video : store_.select("completed_at < ? LIMIT 100", {unix_time() - lifetime})) {
        store_.remove_files(video.id);
        ids.push_back(video.id);
      }
      store_.erase(ids);
    });
    added_.wait_for(lock, stop, 1s, kNever);
  }
}

}  // namespace mutoscope::server
