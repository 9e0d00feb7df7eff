// A stand-in for NCCL on the simulated GPU, written from its documentation. Ranks exchange through files in the working
// folder. It is as unkind as a communicator that doesn't block may be: a call takes effect only once it has been
// polled.
#include <nccl.h>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "core/text.h"
#include "simulated/gpu.h"

using simulated::require;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): NVIDIA's names
struct ncclComm {
  std::string folder;
  int rank;
  int size;
  std::function<void()> pending = [] {};
  std::thread::id caller = std::this_thread::get_id();
  int64_t calls = 0;
  std::shared_ptr<std::atomic<bool>> aborted = std::make_shared<std::atomic<bool>>(false);
};

namespace {

// The sends and receives between ncclGroupStart and ncclGroupEnd. Only those of an all-to-all are simulated.
struct Transfers {
  ncclComm_t communicator = nullptr;
  cudaStream_t stream = nullptr;
  size_t share = 0;
  std::vector<const char*> sent;
  std::vector<void*> received;
};
thread_local std::optional<Transfers> open_group;

// `use` gets each rank's bytes in turn.
ncclResult_t exchange(ncclComm& communicator, cudaStream_t stream, const void* data, size_t bytes,
                      const std::function<void(int rank, const char* bytes)>& use) {
  require(!communicator.pending, "NCCL was called while its last call was in progress");
  require(simulated::is_device_memory(data), "NCCL takes only the GPU's memory");
  simulated::log("nccl");
  communicator.calls += 1;
  const auto work = [=, own = communicator] {
    const auto path = [&own](int rank) { return mutoscope::concat(own.folder, "/", own.calls, "-", rank); };
    std::ofstream(path(own.rank) + ".part").write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes));
    std::filesystem::rename(path(own.rank) + ".part", path(own.rank));
    std::vector<char> theirs(bytes);
    for (int rank = 0; rank < own.size; ++rank) {
      for (; !std::filesystem::exists(path(rank)) || simulated::refuses("network"); std::this_thread::yield()) {
        if (*own.aborted) return;
      }
      require(std::filesystem::file_size(path(rank)) == bytes, "the ranks' calls differ");
      std::ifstream(path(rank)).read(theirs.data(), static_cast<std::streamsize>(bytes));
      use(rank, theirs.data());
    }
  };
  communicator.pending = [=] { simulated::enqueue(stream, work); };
  return ncclInProgress;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "a simulated error"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {"nccl-XXXXXX"};
  return mkdtemp(id->internal) == nullptr ? ncclSystemError : ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  require(config->blocking == 0 && std::filesystem::is_directory(id.internal),
          "NCCL needs rank 0's id, and must not block");
  *communicator = new ncclComm{id.internal, rank, size};
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  *state = communicator->pending ? ncclInProgress : ncclSuccess;
  // With "network" among SIMULATED_GPU_REFUSES, nothing arrives, and only this call on another thread shows it.
  if (std::this_thread::get_id() != communicator->caller) {
    if (simulated::refuses("network") && communicator->calls > 0) *state = ncclRemoteError;
    return ncclSuccess;
  }
  if (communicator->pending) std::exchange(communicator->pending, {})();
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  *communicator->aborted = true;
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t communicator, cudaStream_t stream) {
  require(type == ncclFloat32 && operation == ncclSum, "only sums of f32 are simulated");
  return exchange(*communicator, stream, from, count * sizeof(float), [=](int rank, const char* bytes) {
    auto* sums = static_cast<float*>(to);
    for (size_t i = 0; i < count; ++i) sums[i] = (rank == 0 ? 0 : sums[i]) + reinterpret_cast<const float*>(bytes)[i];
  });
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  require(type == ncclUint8, "only bytes are simulated");
  return exchange(*communicator, stream, from, count, [=](int rank, const char* bytes) {
    if (rank == root) std::memcpy(to, bytes, count);
  });
}
ncclResult_t ncclGroupStart() {
  open_group.emplace();
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  require(open_group && type == ncclUint8, "a send outside a group would wait for ever");
  Transfers& group = open_group.value();
  std::tie(group.communicator, group.stream, group.share) = std::tie(communicator, stream, count);
  group.sent.push_back(static_cast<const char*>(from));
  require(group.sent.back() == group.sent[0] + peer * count, "the shares must lie in the ranks' order");
  return ncclSuccess;
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t /*type*/, int peer, ncclComm_t /*communicator*/,
                      cudaStream_t /*stream*/) {
  Transfers& group = open_group.value();
  require(simulated::is_device_memory(to) && count == group.share && std::ssize(group.received) == peer,
          "a receive must match its send");
  group.received.push_back(to);
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const Transfers group = std::exchange(open_group, {}).value();
  return exchange(*group.communicator, group.stream, group.sent.at(0), group.share * group.communicator->size,
                  [group, own = group.communicator->rank](int rank, const char* bytes) {
                    std::memcpy(group.received.at(rank), bytes + own * group.share, group.share);
                  });
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
