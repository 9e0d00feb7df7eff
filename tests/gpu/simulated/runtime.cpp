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

  int device;
  bool uploads = false;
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
  Blocks registered;
  size_t used = 0;
  bool has_crashed = false;
};

thread_local int current_device = 0;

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
  require(stream->device == current_device, "the stream is not that of this thread's GPU");
  stream->queue->work.push_back(std::move(work));
}

bool carries_uploads(cudaStream_t stream) { return stream->uploads; }

cudaError_t crash() {
  machine().has_crashed = true;
  return cudaErrorIllegalInstruction;
}

int capability() { return refuses("generation") ? 70 : static_cast<int>(setting("SIMULATED_GPU_SM", 90)); }

bool refuses(std::string_view what) {
  return mutoscope::environment_variable("SIMULATED_GPU_REFUSES").find(what) != std::string::npos;
}

float error_in(std::string_view path) {
  return mutoscope::environment_variable("SIMULATED_GPU_WRONG") == path ? 1.25F : 1;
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

// Each set of faults counts as another driver.
cudaError_t cudaDriverGetVersion(int* version) {
  using mutoscope::environment_variable;
  const std::string faults =
      environment_variable("SIMULATED_GPU_REFUSES") + "," + environment_variable("SIMULATED_GPU_WRONG");
  *version = CUDART_VERSION + static_cast<int>(std::hash<std::string>()(faults) % 1'000'000);
  return cudaSuccess;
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
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st{current_device};
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  log("synchronize");
  stream->queue->run_until(stream->queue->end());
  return machine().has_crashed ? cudaErrorIllegalInstruction : cudaSuccess;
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
                     kind->location.type == cudaMemLocationTypeDevice && kind->location.id == current_device;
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

cudaError_t cudaHostRegister(void* address, size_t size, unsigned /*flags*/) {
  if (refuses("pinning")) return cudaErrorMemoryAllocation;
  const std::scoped_lock lock(machine().mutex);
  log("pin");
  machine().registered[static_cast<std::byte*>(address)] = size;
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* address) {
  const std::scoped_lock lock(machine().mutex);
  log("unpin");
  machine().registered.erase(static_cast<std::byte*>(address));
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  const std::scoped_lock lock(machine().mutex);
  const bool uploads = kind == cudaMemcpyHostToDevice;
  const void* other = uploads ? from : to;
  const bool is_parked = Machine::holds(machine().registered, other);
  require(is_device_memory(uploads ? to : from) &&
              (kind == cudaMemcpyDeviceToDevice ? is_device_memory(to)
                                                : is_parked || Machine::holds(machine().pinned, other)),
          "only pinned memory is copied without a wait");
  if (uploads) log(is_parked ? "fetch" : "upload");
  if (!uploads && kind != cudaMemcpyDeviceToDevice) log(is_parked ? "park" : "download");
  stream->uploads |= uploads;
  enqueue(stream, [=] { std::memcpy(to, from, size); });
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
