#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "ranks/group.h"

namespace mutoscope {

struct Gpu;

// How a process ends.
struct Outcome {
  enum Status : uint8_t { success = 0, failure = 1, bad_input = 2, interrupted = 130 };

  Status status = success;
  std::string message;
};

// All the processes that a launcher started together. Rank 0 speaks for them, and the failure of any stops them all.
// This base is a process on its own.
class World {
 public:
  // Joins the others, if a launcher started any. `signalled` is this process's own Ctrl-C.
  static std::unique_ptr<World> join(const std::stop_token& signalled);

  explicit World(std::stop_token signalled = {}) : signalled_(std::move(signalled)) {}
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  virtual ~World() = default;

  // Groups are on the host, and must not outlive the world.
  virtual std::shared_ptr<Group> everyone() const { return std::make_shared<Group>(); }
  // Among those on this machine.
  virtual int local_rank() const { return 0; }

  // All ranks make these two calls together. Each is about those who give the same number, which is not negative.
  virtual std::shared_ptr<Group> split(int /*number*/) { return everyone(); }
  virtual int count_on_this_machine(int /*number*/) { return 1; }

  // Is requested after a Ctrl-C, or when another rank has failed.
  virtual std::stop_token stop() const { return signalled_; }
  // Stops all ranks, from any thread, for a failure that no call has met.
  virtual void fail(const std::string& /*cause*/) {}
  // For rank 0, after a stop: whether the user asked for it. Otherwise a rank is lost, and nothing is to be kept.
  virtual bool was_interrupted() { return true; }
  // From how this rank has ended to what it is to print and exit with. The others wait until rank 0's world is gone.
  virtual Outcome conclude(const Outcome& own) { return own; }

  // Runs one of many jobs, on all ranks together; the others sleep here until rank 0 comes. If it throws on any rank,
  // or rank 0's `cancel` is requested, all give it up and stay ready for the next. Rank 0 then throws the cause. The
  // others throw only after a stop.
  using Work = std::function<void(const std::stop_token& give_up)>;
  virtual void run_job(const Work& work, const std::stop_token& cancel) { work(cancel); }
  // Is requested after a stop, or when a job is given up. The next job then has a new one.
  virtual std::stop_token exchange_stop() const { return stop(); }

 protected:
  const std::stop_token& signalled() const { return signalled_; }

 private:
  std::stop_token signalled_;
};

// What the MPI module exports, as "mutoscope_create_world". The caller owns the result.
using WorldFactory = World*(const std::stop_token& signalled);
// What the NCCL module exports, as "mutoscope_create_nccl_group": the ranks of `host`, for tensors on their GPUs, with
// the work queued in the GPU's stream. The caller owns the result.
using NcclFactory = Group*(Group& host, const Gpu& gpu, World& world);

}  // namespace mutoscope
