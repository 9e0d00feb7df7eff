#pragma once

#include <stop_token>

#include "backends/sparse/kernel.h"

namespace mutoscope::reference {

// The result is plain scalar code, which sums in double precision. Its softmax has this scale.
std::unique_ptr<sparse::Kernel> create_block_kernel(float scale, std::stop_token stop);

}  // namespace mutoscope::reference
