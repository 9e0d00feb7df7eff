// A rank that fails, or is told to stop, reports that to rank 0. Rank 0 cleans up, prints one message, and only then
// sends the others its verdict, since the launcher kills all ranks as soon as one exits with a failure. A rank that is
// killed says nothing, and the launcher tells the rest to stop.
// A server's job is different: every rank tells every other how its part has ended, and all go on to the next.
#include <condition_variable>
#include <map>
#include <optional>
#include <thread>
#include <utility>

#include "core/text.h"
#include "mutoscope/error.h"
#include "platform/machine.h"
#include "ranks/mpi/channel.h"
#include "ranks/world.h"

namespace mutoscope::mpi {
namespace {

using namespace std::chrono_literals;

// mpirun kills a rank a quarter of a second after it has told it to stop.
constexpr auto kRollCall = 100ms;
// A mistake in the input is found by every rank, and rank 0's own message needs no rank's number.
constexpr auto kTimeToFindTheSameMistake = 1s;
constexpr auto kTimeToCleanUp = 8s;

// A message's tag is an outcome's status, or one of these. The status of a job is added to its end.
constexpr int kJobStart = 255;
constexpr int kJobEnd = 256;

Outcome outcome_of(const std::exception_ptr& failure) try {
  if (failure) std::rethrow_exception(failure);
  return {};
} catch (const Cancelled&) {
  return {Outcome::interrupted};
} catch (const std::exception& error) {
  return {Outcome::failure, error.what()};
}

class MpiWorld final : public World {
 public:
  explicit MpiWorld(const std::stop_token& signalled) : World(signalled) {}

  ~MpiWorld() override {
    try {
      for (int other = 1; leads() && other < everyone_->size(); ++other) send(other, {verdict_});
    } catch (const RunError&) {
      return;  // the launcher ends them
    }
    watcher_ = {};
    // After a failure it would wait for exchanges that were given up.
    if (verdict_ == Outcome::success) MPI_Finalize();
  }

  std::shared_ptr<Group> everyone() const override { return everyone_; }
  int local_rank() const override { return machine_->rank(); }
  std::shared_ptr<Group> split(int number) override { return groups_.emplace_back(everyone_->split(number)); }
  int count_on_this_machine(int number) override { return machine_->split(number)->size(); }
  std::stop_token stop() const override { return stop_.get_token(); }

  void fail(const std::string& cause) override {
    if (leads()) {
      const std::scoped_lock lock(mutex_);
      heard_[0] = {Outcome::failure, cause};
    } else {
      send(0, {Outcome::failure, cause});
    }
    stop_.request_stop();
  }

  bool was_interrupted() override {
    const auto all_were = [this] {
      return signalled().stop_requested() && std::ssize(heard_) + 1 == everyone_->size() && !first_failure();
    };
    if (!stop_.stop_requested()) return false;  // only a job was given up
    std::unique_lock lock(mutex_);
    if (!was_interrupted_) was_interrupted_ = news_.wait_for(lock, kRollCall, all_were);
    return *was_interrupted_;
  }

  Outcome conclude(const Outcome& own) override {
    const Outcome outcome = leads() ? judge(own) : await_verdict(own);
    verdict_ = outcome.status;
    return outcome;
  }

  std::stop_token exchange_stop() const override { return give_up_.get_token(); }

  void run_job(const Work& work, const std::stop_token& cancel) override {
    start_job();
    std::exception_ptr failure;
    channel_.watch(exchange_stop());
    try {
      const std::stop_callback on_cancel(cancel, [this] { give_up(); });
      work(exchange_stop());
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    channel_.watch(stop());
    Outcome own = outcome_of(failure);
    if (!failure && give_up_.stop_requested()) own = {Outcome::interrupted};
    const std::optional<Outcome> elsewhere = end_job(own);
    if (!leads()) return;
    if (elsewhere && own.status != Outcome::failure) throw RunError(elsewhere->message);
    if (failure) std::rethrow_exception(failure);
  }

 private:
  bool leads() const { return everyone_->rank() == 0; }

  void give_up() {
    std::unique_lock lock(mutex_);
    std::stop_source current = give_up_;
    lock.unlock();
    current.request_stop();
  }

  void tell_the_others(int tag, const std::string& message) {
    for (int other = 0; other < everyone_->size(); ++other) {
      if (other != everyone_->rank()) send(other, tag, message);
    }
  }

  void start_job() {
    if (leads()) {
      tell_the_others(kJobStart, "");
    } else {
      std::unique_lock lock(mutex_);
      if (!news_.wait(lock, stop(), [this] { return job_has_started_; })) throw Cancelled("interrupted");
      job_has_started_ = false;
    }
    channel_.watch(stop());
    // A pipeline that has been opened since the last job has added groups.
    for (; prepared_groups_ < groups_.size(); ++prepared_groups_) groups_[prepared_groups_]->prepare_to_catch_up();
  }

  // Returns once no exchange of the job is left open, with another rank's failure if there was one.
  std::optional<Outcome> end_job(const Outcome& own) {
    if (stop_.stop_requested()) throw Cancelled("interrupted");
    tell_the_others(kJobEnd + own.status, own.message);
    if (own.status != Outcome::success) give_up();
    std::unique_lock lock(mutex_);
    if (!news_.wait(lock, stop(), [this] { return std::ssize(job_ends_) + 1 == everyone_->size(); }))
      throw Cancelled("interrupted");
    const std::optional<Outcome> elsewhere = first_failure_in(std::exchange(job_ends_, {}));
    if (give_up_.stop_requested() && !stop_.stop_requested()) give_up_ = {};
    lock.unlock();
    for (const auto& group : groups_) group->catch_up();
    channel_.complete_the_rest();
    return elsewhere;
  }

  Outcome judge(const Outcome& own) {
    if (own.status != Outcome::interrupted || was_interrupted()) return own;
    // It may go on to say where the latents are.
    const std::string rest = own.message.substr(std::min(own.message.find('.'), own.message.size()));
    const std::scoped_lock lock(mutex_);
    const Outcome cause = first_failure().value_or(Outcome{Outcome::failure, "a rank was killed, so all have stopped"});
    return {cause.status, cause.message + rest};
  }

  Outcome await_verdict(const Outcome& own) {
    const bool failed = own.status != Outcome::success && own.status != Outcome::interrupted;
    if (failed) send(0, own);
    std::unique_lock lock(mutex_);
    const auto has_come = [this] { return heard_.contains(0); };
    if (own.status == Outcome::success) news_.wait(lock, stop(), has_come);
    if (news_.wait_for(lock, kTimeToCleanUp, has_come)) return {heard_.at(0).status};
    return failed ? own : Outcome{Outcome::failure};
  }

  std::optional<Outcome> first_failure() const { return first_failure_in(heard_); }

  static std::optional<Outcome> first_failure_in(const std::map<int, Outcome>& outcomes) {
    for (const auto& [rank, outcome] : outcomes) {
      if (outcome.status != Outcome::interrupted && outcome.status != Outcome::success)
        return {{outcome.status, concat("rank ", rank, ": ", outcome.message)}};
    }
    return {};
  }

  void send(int rank, const Outcome& outcome) { send(rank, outcome.status, outcome.message); }

  // A message this short leaves at once, whatever its receiver is doing.
  void send(int rank, int tag, const std::string& message) {
    const int length = static_cast<int>(std::min<size_t>(message.size(), 2000));
    channel_.call([&] { return MPI_Send(message.data(), length, MPI_CHAR, rank, tag, MPI_COMM_WORLD); });
  }

  void receive() {
    while (true) {
      int waiting = 0;
      int length = 0;
      MPI_Status envelope;
      channel_.call([&] { return MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &waiting, &envelope); });
      if (waiting == 0) return;
      channel_.call([&] { return MPI_Get_count(&envelope, MPI_CHAR, &length); });
      std::string message(length, ' ');
      channel_.call([&] {
        return MPI_Recv(message.data(), length, MPI_CHAR, envelope.MPI_SOURCE, envelope.MPI_TAG, MPI_COMM_WORLD,
                        MPI_STATUS_IGNORE);
      });
      hear(envelope.MPI_SOURCE, envelope.MPI_TAG, message);
    }
  }

  void hear(int rank, int tag, const std::string& message) {
    if (tag > kJobEnd) give_up();
    const std::scoped_lock lock(mutex_);
    if (tag == kJobStart) {
      job_has_started_ = true;
    } else {
      (tag < kJobEnd ? heard_ : job_ends_).try_emplace(rank, static_cast<Outcome::Status>(tag % kJobEnd), message);
    }
    news_.notify_all();
  }

  void watch(const std::stop_token& leaving) try {
    bool has_told = leads();
    std::optional<std::chrono::steady_clock::time_point> deadline;
    for (; !leaving.stop_requested(); std::this_thread::sleep_for(10ms)) {
      receive();
      if (signalled().stop_requested() && !std::exchange(has_told, true)) send(0, {Outcome::interrupted});
      const auto now = std::chrono::steady_clock::now();
      std::unique_lock lock(mutex_);
      for (const auto& [rank, outcome] : heard_) {
        if (deadline || outcome.status == Outcome::success) continue;
        deadline = now + (outcome.status == Outcome::bad_input ? kTimeToFindTheSameMistake : 0s);
      }
      lock.unlock();
      if (signalled().stop_requested() || (deadline && now >= *deadline)) {
        stop_.request_stop();
        news_.notify_all();
      }
    }
  } catch (const RunError&) {
    stop_.request_stop();
  }

  std::stop_source stop_;
  Channel channel_{stop_.get_token()};
  std::shared_ptr<MpiGroup> everyone_ = MpiGroup::of(channel_, MPI_COMM_WORLD);
  std::shared_ptr<MpiGroup> machine_ = everyone_->on_this_machine();
  std::mutex mutex_;
  std::condition_variable_any news_;
  std::map<int, Outcome> heard_;  // by rank
  std::optional<bool> was_interrupted_;
  Outcome::Status verdict_ = Outcome::failure;
  std::vector<std::shared_ptr<MpiGroup>> groups_{everyone_};  // that a job may use
  size_t prepared_groups_ = 0;
  bool job_has_started_ = false;
  std::map<int, Outcome> job_ends_;  // by rank
  std::stop_source give_up_;         // only the thread that runs jobs replaces it
  std::stop_callback<std::function<void()>> on_stop_{stop_.get_token(), [this] { give_up(); }};
  std::jthread watcher_{[this](const std::stop_token& leaving) { watch(leaving); }};
};

}  // namespace
}  // namespace mutoscope::mpi

extern "C" mutoscope::World* mutoscope_create_world(const std::stop_token& signalled) {
  return new mutoscope::mpi::MpiWorld(signalled);
}
