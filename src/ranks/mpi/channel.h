#pragma once

#include <mpi.h>
#include <functional>
#include <mutex>
#include <stop_token>
#include <vector>

#include "ranks/group.h"

namespace mutoscope::mpi {

// Throws a RunError with MPI's words.
void check(int status);

// MPI, for two threads. Nothing blocks inside the library, so a wait can always be given up.
class Channel {
 public:
  explicit Channel(std::stop_token stop);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() = default;

  void call(const std::function<int()>& function);
  // From now on a wait throws Cancelled after this stop.
  void watch(std::stop_token stop) { stop_ = std::move(stop); }
  // Starts an operation on this memory, and doesn't wait for it.
  using Operation = std::function<int(MPI_Request*)>;
  void start(const std::vector<Tensor>& memory, const Operation& operation);
  // Starts one and waits for it.
  void complete(const std::vector<Tensor>& memory, const Operation& operation);
  // Waits for all that were given up or only started.
  void complete_the_rest();

 private:
  struct Pending {
    std::vector<Tensor> memory;  // MPI may still read or write it.
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void complete_the_last();

  std::stop_token stop_;
  std::mutex mutex_;
  std::vector<Pending> pending_;
};

// No member finishes a reduction or an all-to-all before all have started it, and a broadcast is made as a reduction.
// So members that give up are at most one exchange apart.
class MpiGroup final : public Group {
 public:
  static std::shared_ptr<MpiGroup> of(Channel& channel, MPI_Comm communicator);

  MpiGroup(Channel& channel, MPI_Comm communicator, int rank, int size)
      : Group(rank, size), channel_(channel), communicator_(communicator) {}

  void sum(const Tensor& x) override;
  void broadcast(const Tensor& x) override;
  void all_to_all(const Tensor& x, const Tensor& y) override;
  std::shared_ptr<MpiGroup> split(int number);
  std::shared_ptr<MpiGroup> on_this_machine();

  // All members make these two calls together: the first once, and the second when all have left a job. It starts the
  // exchange that the others gave up waiting for, if this one never came to it.
  void prepare_to_catch_up() { aside_ = split(0); }
  void catch_up();

 private:
  enum class Collective : uint8_t { sum_floats, join_bits, all_to_all };

  struct Exchange {
    int64_t number = 0;
    int bytes = 0;  // In an all-to-all, each member gets this many.
    Collective collective = Collective::sum_floats;
  };

  void reduce(const Tensor& x, Collective collective);
  int start_reduction(std::byte* data, const Exchange& exchange, MPI_Request* request);
  // The members' stretches lie `stride` bytes apart.
  int start_all_to_all(const std::byte* from, std::byte* to, int64_t stride, const Exchange& exchange,
                       MPI_Request* request);
  std::shared_ptr<MpiGroup> derive(const std::function<int(MPI_Comm*)>& make);

  Channel& channel_;
  MPI_Comm communicator_;            // MPI frees it at the end
  Exchange last_;                    // that this member started
  std::shared_ptr<MpiGroup> aside_;  // the same members, never out of step
};

}  // namespace mutoscope::mpi
