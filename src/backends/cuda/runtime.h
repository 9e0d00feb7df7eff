#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>

#include "core/tensor.h"
#include "mutoscope/error.h"

// The CUDA runtime's objects, with owners.
namespace mutoscope::cuda {

class OutOfMemory : public RunError {
 public:
  using RunError::RunError;
};

// Throws a RunError that says what was being done.
void check(cudaError_t status, const char* doing);

class Stream {
 public:
  explicit Stream(int device);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  // Each thread has its own current GPU, and a caller's other libraries may change it. All work goes through a stream,
  // so this also makes the stream's GPU the current one.
  cudaStream_t get() const;
  void finish() const;

 private:
  int device_;
  cudaStream_t stream_ = nullptr;
};

// A point in a stream's work. One that was never recorded has been reached.
class Event {
 public:
  enum class Timed : uint8_t { no, yes };

  explicit Event(Timed timed = Timed::no);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  void record(const Stream& stream) const;
  // Holds the stream's later work back until this point is reached. The host goes on.
  void precede(const Stream& stream) const;
  void wait() const;
  double seconds_since(const Event& start) const;

 private:
  cudaEvent_t event_ = nullptr;
};

// One visible GPU, its streams and its memory. Tensors keep it alive, so make it with std::make_shared.
class Device : public std::enable_shared_from_this<Device> {
 public:
  // Throws an InputError with the cause if there is none that can be used.
  explicit Device(int gpu = 0);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  const cudaDeviceProp& properties() const { return properties_; }
  // 89 for compute capability 8.9.
  int capability() const { return 10 * properties_.major + properties_.minor; }
  std::string description() const;
  // All operations run in order on this one.
  const Stream& compute() const { return compute_; }
  // These two take only copies: the first from the staging buffers, and the second of parked tensors.
  const Stream& uploads() const { return uploads_; }
  const Stream& prefetches() const { return prefetches_; }
  void select() const { cudaSetDevice(number_); }

  // From a stream-ordered pool: a freed block serves the stream's next operation at once, and the host never waits.
  // Aligned to 256 bytes.
  Tensor allocate(Shape shape, DType dtype) { return allocate(std::move(shape), dtype, compute_, compute_); }
  // It can be used from now on in one stream, and is freed after the work that the other has by then.
  Tensor allocate(Shape shape, DType dtype, const Stream& first, const Stream& last);
  // Both are contiguous, and equally large.
  void copy_bytes(const Tensor& x, const Tensor& y) const;
  void trim();
  int64_t available_bytes() const;

 private:
  int64_t pool_bytes(cudaMemPoolAttr which) const;

  int number_;
  cudaDeviceProp properties_;
  Stream compute_{number_};
  Stream uploads_{number_};
  Stream prefetches_{number_};
  cudaMemPool_t pool_ = nullptr;
};

}  // namespace mutoscope::cuda
