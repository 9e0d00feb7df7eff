#include <nccl.h>
#include <cstring>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "backends/backend.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "ranks/world.h"

namespace mutoscope {
namespace {

void check(ncclResult_t status) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  throw RunError(
      concat("the GPUs can't reach each other: ", ncclGetErrorString(status), ". NCCL_DEBUG=WARN says more"));
}

// No call blocks inside NCCL, so the communicator can always be aborted, which also ends a kernel that waits for a rank
// that is gone.
class NcclGroup final : public Group {
 public:
  NcclGroup(Group& host, const Gpu& gpu, World& world)
      : Group(host.rank(), host.size()),
        stream_(static_cast<cudaStream_t>(gpu.stream)),
        select_gpu_(gpu.select ? gpu.select : [] {}),
        on_stop_(world.exchange_stop(), [this] { aborter_ = std::jthread([this] { abort(); }); }) {
    select_gpu_();
    ncclUniqueId id{};
    if (rank() == 0) check(ncclGetUniqueId(&id));
    std::memcpy(&id, first_ranks_text(host, {reinterpret_cast<const char*>(&id), sizeof id}).data(), sizeof id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    enqueue([&] { return ncclCommInitRankConfig(&communicator_, size(), id, rank(), &config); });
    watcher_ = std::jthread([this, &world](const std::stop_token& leaving) { watch(world, leaving); });
  }

  // All ranks must abort together. After a failure here the others don't know yet, so it is left to the process's end.
  ~NcclGroup() override {
    watcher_ = {};
    if (std::uncaught_exceptions() == 0) abort();
  }

  void sum(const Tensor& x) override {
    enqueue([&] { return ncclAllReduce(x.data(), x.data(), x.count(), ncclFloat32, ncclSum, communicator_, stream_); });
  }

  void broadcast(const Tensor& x) override {
    enqueue([&] { return ncclBroadcast(x.data(), x.data(), x.bytes(), ncclUint8, 0, communicator_, stream_); });
  }

  // NCCL has an all-to-all of its own only from 2.28 on.
  void all_to_all(const Tensor& x, const Tensor& y) override {
    const int64_t share = x.bytes() / size();
    enqueue([&] {
      check(ncclGroupStart());
      for (int peer = 0; peer < size(); ++peer) {
        check(ncclSend(x.data() + peer * share, share, ncclUint8, peer, communicator_, stream_));
        check(ncclRecv(y.data() + peer * share, share, ncclUint8, peer, communicator_, stream_));
      }
      return ncclGroupEnd();
    });
  }

 private:
  // Returns once the work is in the stream, so that what follows is ordered after it.
  void enqueue(const std::function<ncclResult_t()>& start) {
    ncclResult_t state = call(start);
    while (state == ncclInProgress) {
      std::this_thread::yield();
      call([&] { return ncclCommGetAsyncError(communicator_, &state); });
      check(state);
    }
  }

  ncclResult_t call(const std::function<ncclResult_t()>& function) {
    const std::scoped_lock lock(mutex_);
    if (aborted_) throw Cancelled("interrupted");
    const ncclResult_t status = function();
    check(status);
    return status;
  }

  // A network's failure is not returned by any call, and leaves the GPU waiting.
  void watch(World& world, const std::stop_token& leaving) try {
    select_gpu_();
    for (; !leaving.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
      ncclResult_t state = ncclSuccess;
      call([&] { return ncclCommGetAsyncError(communicator_, &state); });
      check(state);
    }
  } catch (const RunError& error) {
    world.fail(error.what());
  } catch (const Cancelled&) {
    return;
  }

  void abort() {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(aborted_, true) || communicator_ == nullptr) return;
    select_gpu_();
    ncclCommAbort(communicator_);
  }

  cudaStream_t stream_;
  std::function<void()> select_gpu_;
  std::mutex mutex_;
  ncclComm_t communicator_ = nullptr;
  bool aborted_ = false;
  // An abort waits for the stream, where another group's kernel may be stuck, so each group aborts on its own thread.
  std::jthread aborter_;
  std::stop_callback<std::function<void()>> on_stop_;
  std::jthread watcher_;
};

}  // namespace

extern "C" Group* mutoscope_create_nccl_group(Group& host, const Gpu& gpu, World& world) {
  return new NcclGroup(host, gpu, world);
}

}  // namespace mutoscope
