#include <chrono>
#include <cstring>
#include <deque>
#include <fstream>
#include <iostream>
#include <map>
#include <memory>
#include <mutex>

#include "gpu.h"
#include "platform/machine.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): NVIDIA's names
struct CUstream_st {
  struct Queue {
    void run_until(int64_t position) {
      while (done < position) {
        const std::function<void()> next = std::move(work.front());
        work.pop_front();
        next();
        ++done;
      }
    }
    int64_t end() const { return done + std::ssize(work); }

    std::deque<std::function<void()>> work;
    int64_t done = 0;
  };

  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
};

struct CUevent_st {
  using Clock = std::chrono::steady_clock;

  void reach() const {
    if (queue) queue->run_until(position);
  }

  bool timed;
  std::shared_ptr<CUstream_st::Queue> queue;
  int64_t position = 0;
  std::shared_ptr<Clock::time_point> time;
};

namespace simulated {
namespace {

constexpr std::align_val_t kAlignment{256};

struct Machine {
  using Blocks = std::map<const std::byte*, size_t>;

  static bool holds(const Blocks& blocks, const void* address) {
    const auto after = blocks.upper_bound(static_cast<const std::byte*>(address));
    return after != blocks.begin() && address <= std::prev(after)->first + std::prev(after)->second;
  }

  std::recursive_mutex mutex;
  Blocks device;
  Blocks pinned;
  size_t used = 0;
  int current = 0;
};

Machine& machine() {
  static Machine one;
  return one;
}

size_t setting(const char* name, size_t fallback) {
  const std::string value = mutoscope::environment_variable(name);
  return value.empty() ? fallback : std::stoull(value);
}

size_t capacity() { return setting("SIMULATED_GPU_BYTES", size_t{24} << 30); }

}  // namespace

void enqueue(cudaStream_t stream, std::function<void()> work) {
  require(stream != nullptr, "the default stream would serialise the others");
  stream->queue->work.push_back(std::move(work));
}

int capability() { return refuses("generation") ? 70 : static_cast<int>(setting("SIMULATED_GPU_SM", 90)); }

bool refuses(std::string_view what) {
  return mutoscope::environment_variable("SIMULATED_GPU_REFUSES").find(what) != std::string::npos;
}

void log(std::string_view word) {
  const std::string path = mutoscope::environment_variable("SIMULATED_GPU_LOG");
  if (!path.empty()) std::ofstream(path, std::ios::app) << word << '\n';
}

void require(bool holds, std::string_view rule) {
  if (holds) return;
  std::cerr << "simulated GPU: " << rule << '\n';
  std::abort();
}

bool is_device_memory(const void* address) {
  const std::scoped_lock lock(machine().mutex);
  return Machine::holds(machine().device, address);
}

}  // namespace simulated

using namespace simulated;

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "a simulated error";
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(setting("SIMULATED_GPU_COUNT", 1));
  return refuses("driver") ? cudaErrorInsufficientDriver : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {.name = "simulated GPU"};
  properties->major = capability() / 10;
  properties->minor = capability() % 10;
  properties->totalGlobalMem = capacity();
  properties->pciBusID = device;
  properties->multiProcessorCount = 2;
  properties->l2CacheSize = 1 << 16;
  properties->memoryPoolsSupported = 1;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  machine().current = device;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  log("synchronize");
  stream->queue->run_until(stream->queue->end());
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  stream->queue->run_until(stream->queue->end());
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  enqueue(stream, [as_it_is_now = *event] { as_it_is_now.reach(); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{.timed = (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->time = std::make_shared<CUevent_st::Clock::time_point>();
  enqueue(stream, [time = event->time] { *time = CUevent_st::Clock::now(); });
  event->queue = stream->queue;
  event->position = stream->queue->end();
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  event->reach();
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t stop) {
  for (const CUevent_st* event : {start, stop}) {
    if (!event->timed || !event->queue) return cudaErrorInvalidResourceHandle;
    if (event->queue->done < event->position) return cudaErrorNotReady;
  }
  *milliseconds = std::chrono::duration<float, std::milli>(*stop->time - *start->time).count();
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* /*pool*/, const cudaMemPoolProps* kind) {
  const bool valid = kind->allocType == cudaMemAllocationTypePinned &&
                     kind->location.type == cudaMemLocationTypeDevice && kind->location.id == machine().current;
  return valid ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t /*pool*/) { return cudaSuccess; }
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t /*pool*/, size_t /*kept*/) { return cudaSuccess; }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*which*/, void* /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*which*/, void* value) {
  const std::scoped_lock lock(machine().mutex);
  *static_cast<uint64_t*>(value) = machine().used;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const std::scoped_lock lock(machine().mutex);
  *total = capacity();
  *free = setting("SIMULATED_GPU_FREE", *total - machine().used);
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** address, size_t size, cudaMemPool_t /*pool*/, cudaStream_t stream) {
  const std::scoped_lock lock(machine().mutex);
  if (machine().used + size > capacity()) return cudaErrorMemoryAllocation;
  machine().used += size;
  auto* block = static_cast<std::byte*>(operator new(size, kAlignment));
  machine().device[block] = size;
  *address = block;
  // In the stream's order, so it also wipes out what another stream wrote too early.
  enqueue(stream, [=] { std::memset(block, 0xff, size < size_t{16} << 20 ? size : 0); });
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  const std::scoped_lock lock(machine().mutex);
  const auto block = machine().device.extract(static_cast<std::byte*>(address));
  require(!block.empty(), "freed what was not allocated");
  machine().used -= block.mapped();
  enqueue(stream, [address] { operator delete(address, kAlignment); });
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, size_t size, unsigned /*flags*/) {
  const std::scoped_lock lock(machine().mutex);
  *address = operator new(size, kAlignment);
  machine().pinned[static_cast<std::byte*>(*address)] = size;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
  const std::scoped_lock lock(machine().mutex);
  machine().pinned.erase(static_cast<std::byte*>(address));
  operator delete(address, kAlignment);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  const std::scoped_lock lock(machine().mutex);
  const Machine::Blocks& source = kind == cudaMemcpyHostToDevice ? machine().pinned : machine().device;
  const Machine::Blocks& target = kind == cudaMemcpyDeviceToHost ? machine().pinned : machine().device;
  require(Machine::holds(source, from) && Machine::holds(target, to), "only pinned memory is copied without a wait");
  if (kind != cudaMemcpyDeviceToDevice) log(kind == cudaMemcpyHostToDevice ? "upload" : "download");
  enqueue(stream, [=] { std::memcpy(to, from, size); });
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
