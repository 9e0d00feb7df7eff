#pragma once

#include <ggml-cpp.h>

#include <functional>
#include <map>
#include <stop_token>
#include <string>

#include "backends/ggml/memory.h"
#include "core/tensor.h"

namespace mutoscope::ggml {

// A Queue runs ggml's operations in order on one device, a batch at a time. Each reads and writes our own tensors. A
// tensor may be freed as soon as its last operation is queued, since whatever reuses its memory runs later.
class Queue {
 public:
  using Operation = std::function<ggml_tensor*(ggml_context*)>;

  Queue(ggml_backend_dev_t device, const Limits& limits, int threads);

  const Limits& limits() const { return limits_; }
  const Memory& memory() const { return *memory_; }
  Tensor allocate(Shape shape, DType dtype, Memory::Use use);
  void trim();

  // One operation reaches this many elements from the tensor's first. It can be bound if its last is among those.
  int64_t reach_of(const Tensor& x) const;
  bool can_bind(const Tensor& x) const;
  // An Operation takes its inputs from these two. A tensor has up to four axes, and can be bound.
  ggml_tensor* view(const Tensor& x);
  // `bytes` is contiguous u8 [rows, bytes] of a GGUF type's blocks.
  ggml_tensor* view(const Tensor& bytes, DType blocks);
  // The result goes to y, which has its shape and type. The operation must not allocate.
  void run(const Tensor& y, const Operation& operation, double flops = 0);
  // It runs all that is queued, and waits for it.
  void finish();

  // Both tensors are contiguous and equally large.
  void write(const Tensor& host, const Tensor& y);
  void read(const Tensor& x, const Tensor& host);

  // ggml has no clock on the device. A large operation is timed alone, and small ones share their batch's time.
  void time(const std::function<void()>& operation, double& seconds);
  void watch(const std::stop_token& stop) { stop_ = stop; }
  void check_for_stop() const;

 private:
  using Transfer = std::function<void(ggml_tensor* piece, int64_t offset, int64_t bytes)>;

  void start_batch();
  void call_device(const std::function<void()>& call);
  void bind(ggml_tensor* tensor, const Tensor& x) const;
  void transfer(const Tensor& x, const Transfer& move);

  Limits limits_;
  ggml_backend_dev_t device_;
  ggml_backend_ptr backend_;
  std::shared_ptr<Memory> memory_;
  ggml_context_ptr context_;
  ggml_cgraph* batch_ = nullptr;
  double batch_cost_ = 0;             // in FLOPs
  std::map<double*, double> shares_;  // of that cost, by the clock that it goes to
  std::vector<double*> clocks_;       // of the operation that is being queued, and of those that it is part of
  double seconds_in_batches_ = 0;
  std::stop_token stop_;
  std::string fault_;
};

}  // namespace mutoscope::ggml
