#pragma once

#include <string>

#include "core/tensor.h"

namespace mutoscope {

// Ranks that exchange tensors. All members must make the same calls in the same order, and a call throws Cancelled if
// the run stops first. This base exchanges nothing, which is right for a single rank and for a plan.
class Group {
 public:
  explicit Group(int rank = 0, int size = 1) : rank_(rank), size_(size) {}
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  virtual ~Group() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Both work in place on a contiguous tensor. The first needs f32, and the second gives everyone the first rank's.
  virtual void sum(const Tensor& /*x*/) {}
  virtual void broadcast(const Tensor& /*x*/) {}
  // Sends x[i] to rank i, and receives that rank's share for this one into y[i]. Both are contiguous [ranks, ...], of
  // one shape and type, and they don't overlap.
  virtual void all_to_all(const Tensor& x, const Tensor& y);

 private:
  int rank_;
  int size_;
};

// For a group on the host.
std::string first_ranks_text(Group& group, const std::string& own);
int64_t first_ranks_number(Group& group, int64_t own);
void wait_for_all(Group& group);

}  // namespace mutoscope
