#include "backends/cpu/workers.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>

#include "backends/cpu/amx.h"
#include "backends/cpu/pairs.h"
#include "core/stop.h"
#include "mutoscope/error.h"

namespace mutoscope {

Workers Workers::for_work_of(int64_t multiply_adds) const {
  Workers team = *this;
  if (multiply_adds < kLeastSharedWork) team.count_ = 1;
  return team;
}

void Workers::run(int64_t tasks, const std::function<void(int64_t, int)>& body) const {
  std::atomic<int64_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
#pragma omp parallel num_threads(count_) if (tasks > 1)
  try {
    for (int64_t task = next++; task < tasks && !failed.test(); task = next++) {
      throw_if_stopped(stop_);
      body(task, omp_get_thread_num());
    }
  } catch (...) {
    if (!failed.test_and_set()) failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

void Workers::run_rows(const Tensor& tensor, int64_t rows, const std::function<void(simd::Range)>& body) const {
  // A task must be worth waking a thread for, and long tasks keep the prefetcher going.
  constexpr int64_t kLeastElements = 1 << 15;
  constexpr int64_t kTasksPerWorker = 8;
  const int64_t width = tensor.count() / rows;
  const int64_t rows_per_task = std::max(ceil_div(kLeastElements, width), ceil_div(rows, kTasksPerWorker * count_));
  run(ceil_div(rows, rows_per_task),
      [&](int64_t task, int) { body({task * rows_per_task, std::min((task + 1) * rows_per_task, rows)}); });
}

void Workers::copy(const Tensor& x, const Tensor& y) const {
  run_rows(y, [&](simd::Range rows) { simd::copy(x, y, rows); });
}

Tensor Workers::copy_of(const Tensor& x, DType dtype) const {
  Tensor y = allocate(x.shape(), dtype);
  copy(x, y);
  return y;
}

Tensor Workers::allocate(Shape shape, DType dtype) const {
  std::shared_ptr<std::byte> memory = arena_->allocate(element_count(shape) * size_of(dtype));
  return {std::move(memory), std::move(shape), dtype};
}

Tensor Workers::scratch(int64_t rows, int64_t columns, DType dtype) const {
  const int64_t line = 64 / size_of(dtype);
  const int64_t panel = std::max({simd::panel_columns(), amx::kPanel, pairs::kPanel});
  const int64_t odd_lines = ceil_div(round_up(columns, panel), line) | 1;
  return allocate({count_, rows, odd_lines * line}, dtype).slice(2, 0, columns);
}

ThreadLimit::ThreadLimit(int count) : previous_(omp_get_max_threads()) { omp_set_num_threads(count); }

ThreadLimit::~ThreadLimit() { omp_set_num_threads(previous_); }

}  // namespace mutoscope
