#pragma once

#include <string>
#include <vector>

#include "backends/ops.h"

namespace mutoscope {

struct CheckResult {
  std::string name;
  std::string fault;  // empty if it passed
};

// Runs every operation on seeded inputs, in each type and at awkward sizes, and compares the results with the reference
// back end's. The fused kernels must match to the bit, if the back end `keeps_roundings`.
std::vector<CheckResult> check_conformance(Ops& ops);

// Both are f32 on the host. The result is empty if they agree within `tolerance`, as a share of the largest value.
std::string difference(const Tensor& got, const Tensor& wanted, float tolerance);

}  // namespace mutoscope
