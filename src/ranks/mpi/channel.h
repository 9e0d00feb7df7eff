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
  // Starts an operation on this memory, and waits for it. Throws Cancelled after a stop.
  void complete(const Tensor& memory, const std::function<int(MPI_Request*)>& start);

 private:
  std::stop_token stop_;
  std::mutex mutex_;
  std::vector<Tensor> abandoned_;  // MPI may still write to them
};

class MpiGroup final : public Group {
 public:
  static std::shared_ptr<MpiGroup> of(Channel& channel, MPI_Comm communicator);

  MpiGroup(Channel& channel, MPI_Comm communicator, int rank, int size)
      : Group(rank, size), channel_(channel), communicator_(communicator) {}

  void sum(const Tensor& x) override;
  void broadcast(const Tensor& x) override;
  std::shared_ptr<MpiGroup> split(int number);
  std::shared_ptr<MpiGroup> on_this_machine();

 private:
  std::shared_ptr<MpiGroup> derive(const std::function<int(MPI_Comm*)>& make);

  Channel& channel_;
  MPI_Comm communicator_;  // MPI frees it at the end
};

}  // namespace mutoscope::mpi
