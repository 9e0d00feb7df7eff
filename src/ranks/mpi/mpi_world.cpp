// A rank that fails, or is told to stop, reports that to rank 0. Rank 0 cleans up, prints one message, and only then
// sends the others its verdict, since the launcher kills all ranks as soon as one exits with a failure. A rank that is
// killed says nothing, and the launcher tells the rest to stop.
#include <condition_variable>
#include <map>
#include <optional>
#include <thread>
#include <utility>

#include "core/machine.h"
#include "core/text.h"
#include "mutoscope/error.h"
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
  std::shared_ptr<Group> split(int number) override { return everyone_->split(number); }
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
    std::unique_lock lock(mutex_);
    if (!was_interrupted_) was_interrupted_ = news_.wait_for(lock, kRollCall, all_were);
    return *was_interrupted_;
  }

  Outcome conclude(const Outcome& own) override {
    const Outcome outcome = leads() ? judge(own) : await_verdict(own);
    verdict_ = outcome.status;
    return outcome;
  }

 private:
  bool leads() const { return everyone_->rank() == 0; }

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

  std::optional<Outcome> first_failure() const {
    for (const auto& [rank, outcome] : heard_) {
      if (outcome.status != Outcome::interrupted)
        return {{outcome.status, concat("rank ", rank, ": ", outcome.message)}};
    }
    return {};
  }

  // The status is the tag. A message this short leaves at once, whatever its receiver is doing.
  void send(int rank, const Outcome& outcome) {
    const int length = static_cast<int>(std::min<size_t>(outcome.message.size(), 2000));
    channel_.call(
        [&] { return MPI_Send(outcome.message.data(), length, MPI_CHAR, rank, outcome.status, MPI_COMM_WORLD); });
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
      const std::scoped_lock lock(mutex_);
      heard_.try_emplace(envelope.MPI_SOURCE, static_cast<Outcome::Status>(envelope.MPI_TAG), message);
      news_.notify_all();
    }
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
  std::jthread watcher_{[this](const std::stop_token& leaving) { watch(leaving); }};
};

}  // namespace
}  // namespace mutoscope::mpi

extern "C" mutoscope::World* mutoscope_create_world(const std::stop_token& signalled) {
  return new mutoscope::mpi::MpiWorld(signalled);
}
