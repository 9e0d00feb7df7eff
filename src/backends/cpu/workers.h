#pragma once

#include <functional>
#include <memory>
#include <stop_token>

#include "backends/cpu/simd/kernels.h"
#include "core/arena.h"
#include "core/tensor.h"

namespace mutoscope {

// Below this many multiply-adds, waking the other workers costs more than they save.
constexpr int64_t kLeastSharedWork = int64_t{1} << 19;

// The threads and the memory that CPU operations run on. The threads are OpenMP's, which oneDNN uses too.
class Workers {
 public:
  explicit Workers(int count) : count_(count) {}

  int count() const { return count_; }
  // These workers, or only the caller if the others would cost more to wake than they save.
  Workers for_work_of(int64_t multiply_adds) const;
  void watch(const std::stop_token& stop) { stop_ = stop; }

  // Runs tasks 0..tasks-1, each on whichever worker is free. Rethrows what a task throws, and throws Cancelled soon
  // after a stop is requested.
  void run(int64_t tasks, const std::function<void(int64_t task, int worker)>& body) const;
  // Shares out `rows` equal parts of the work on `tensor`.
  void run_rows(const Tensor& tensor, int64_t rows, const std::function<void(simd::Range)>& body) const;
  void run_rows(const Tensor& tensor, const std::function<void(simd::Range)>& body) const {
    run_rows(tensor, tensor.row_count(), body);
  }

  void copy(const Tensor& x, const Tensor& y) const;
  // Contiguous.
  Tensor copy_of(const Tensor& x, DType dtype) const;

  Tensor allocate(Shape shape, DType dtype) const;
  // [workers, rows, columns]. Rows have room for whole panels, and are spaced so that they spread over the cache's
  // sets.
  Tensor scratch(int64_t rows, int64_t columns, DType dtype) const;
  void trim() const { arena_->trim(); }

 private:
  int count_;
  std::stop_token stop_;
  std::shared_ptr<Arena> arena_ = std::make_shared<Arena>();
};

// Sets how many threads OpenMP, and so oneDNN, uses on this thread while the object lives.
class ThreadLimit {
 public:
  explicit ThreadLimit(int count);
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit();

 private:
  int previous_;
};

}  // namespace mutoscope
