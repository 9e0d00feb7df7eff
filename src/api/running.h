#pragma once

#include "backends/ops.h"
#include "mutoscope/error.h"

namespace mutoscope {

// Running marks a pipeline as busy with a job, and lets that job's stop request reach the operations.
class Running {
 public:
  Running(bool& flag, Ops& ops, const std::stop_token& stop) : flag_(flag), ops_(ops) {
    if (flag) throw InputError("a pipeline runs one job at a time, so an observer can't start another");
    ops.take_tallies();
    ops.take_sparse_tally();
    ops.watch(stop);
    flag = true;
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() {
    flag_ = false;
    ops_.watch({});
  }

 private:
  bool& flag_;
  Ops& ops_;
};

}  // namespace mutoscope
