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
// back end's. The fused kernels must match to the bit.
std::vector<CheckResult> check_conformance(Ops& ops);

}  // namespace mutoscope
