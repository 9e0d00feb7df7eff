#include "backends/cuda/runtime.h"

#include <algorithm>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope::cuda {
namespace {

constexpr int kOldestGeneration = 8;

std::string bytes(int64_t count) { return format_bytes(static_cast<double>(count)); }

void require(cudaError_t status) {
  if (status == cudaErrorInsufficientDriver)
    throw InputError(
        concat("the NVIDIA driver is missing or too old for CUDA ", CUDART_VERSION / 1000, " (update it)"));
  if (status != cudaSuccess) throw InputError(concat("CUDA can't start: ", cudaGetErrorString(status)));
}

// A scheduler may show each rank only its own.
int visible_number(int gpu) {
  int count = 0;
  require(cudaGetDeviceCount(&count));
  return gpu % std::max(count, 1);
}

cudaDeviceProp open_device(int number) {
  cudaDeviceProp properties{};
  require(cudaGetDeviceProperties(&properties, number));
  if (properties.major < kOldestGeneration) {
    throw InputError(concat("the ", properties.name, " has compute capability ", properties.major, ".",
                            properties.minor, ", and ", kOldestGeneration, ".0 (Ampere) is the oldest that works"));
  }
  if (properties.memoryPoolsSupported == 0) throw InputError(concat("the ", properties.name, " has no memory pools"));
  require(cudaSetDevice(number));
  return properties;
}

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  const std::string failure = concat("the GPU failed while ", doing, ": ", cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation)
    throw OutOfMemory(failure + ". Close other programs that use it, or use --backend cpu");
  throw RunError(failure + ". `mutoscope selftest --backend cuda` checks it");
}

Stream::Stream(int device) : device_(device) {
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "making a stream");
}

Stream::~Stream() {
  cudaStreamSynchronize(get());
  cudaStreamDestroy(stream_);
}

cudaStream_t Stream::get() const {
  cudaSetDevice(device_);
  return stream_;
}

void Stream::finish() const { check(cudaStreamSynchronize(get()), "computing"); }

// With blocking waits, the host sleeps and doesn't spin while the GPU works.
Event::Event(Timed timed) {
  check(cudaEventCreateWithFlags(&event_, cudaEventBlockingSync | (timed == Timed::yes ? 0 : cudaEventDisableTiming)),
        "making an event");
}

Event::~Event() { cudaEventDestroy(event_); }

void Event::record(const Stream& stream) const { check(cudaEventRecord(event_, stream.get()), "computing"); }

void Event::precede(const Stream& stream) const { check(cudaStreamWaitEvent(stream.get(), event_, 0), "computing"); }

void Event::wait() const { check(cudaEventSynchronize(event_), "computing"); }

double Event::seconds_since(const Event& start) const {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.event_, event_), "reading its clock");
  return milliseconds / 1000.0;
}

Device::Device(int gpu) : number_(visible_number(gpu)), properties_(open_device(number_)) {
  const cudaMemPoolProps kind{.allocType = cudaMemAllocationTypePinned,
                              .location = {cudaMemLocationTypeDevice, number_}};
  check(cudaMemPoolCreate(&pool_, &kind), "making a memory pool");
  // By default a pool gives its free memory back whenever the host waits.
  uint64_t keep_all = UINT64_MAX;
  cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep_all);
}

Device::~Device() { cudaMemPoolDestroy(pool_); }

std::string Device::description() const {
  return concat(properties_.name, ", sm_", properties_.major, properties_.minor, ", ",
                bytes(static_cast<int64_t>(properties_.totalGlobalMem)));
}

Tensor Device::allocate(Shape shape, DType dtype, const Stream& first, const Stream& last) {
  const int64_t size = std::max<int64_t>(element_count(shape) * size_of(dtype), 1);
  void* memory = nullptr;
  cudaError_t status = cudaMallocFromPoolAsync(&memory, size, pool_, first.get());
  if (status == cudaErrorMemoryAllocation) {
    trim();  // queued work may be about to free enough
    status = cudaMallocFromPoolAsync(&memory, size, pool_, first.get());
  }
  if (status == cudaErrorMemoryAllocation) {
    const int64_t held = pool_bytes(cudaMemPoolAttrUsedMemCurrent);
    throw OutOfMemory(concat("out of GPU memory: ", bytes(held + size), " was needed (", bytes(size),
                             " more than is held), and ", bytes(held + available_bytes()), " of the ", properties_.name,
                             " is available. Make a smaller or shorter video, or use --backend cpu"));
  }
  check(status, "allocating memory");
  const auto release = [device = shared_from_this(), &last](std::byte* block) { cudaFreeAsync(block, last.get()); };
  return {{static_cast<std::byte*>(memory), release}, std::move(shape), dtype, Place::device};
}

void Device::copy_bytes(const Tensor& x, const Tensor& y) const {
  check(cudaMemcpyAsync(y.data(), x.data(), x.bytes(), cudaMemcpyDeviceToDevice, compute_.get()), "copying");
}

void Device::trim() {
  uploads_.finish();
  compute_.finish();
  check(cudaMemPoolTrimTo(pool_, 0), "freeing memory");
}

int64_t Device::available_bytes() const {
  size_t free = 0;
  size_t total = 0;
  select();
  check(cudaMemGetInfo(&free, &total), "counting its memory");
  return static_cast<int64_t>(free) + pool_bytes(cudaMemPoolAttrReservedMemCurrent) -
         pool_bytes(cudaMemPoolAttrUsedMemCurrent);
}

int64_t Device::pool_bytes(cudaMemPoolAttr which) const {
  uint64_t count = 0;
  check(cudaMemPoolGetAttribute(pool_, which, &count), "counting its memory");
  return static_cast<int64_t>(count);
}

}  // namespace mutoscope::cuda
