#pragma once

#include <cstdint>
#include <vector>

namespace mutoscope {

using TokenIds = std::vector<int64_t>;

}  // namespace mutoscope
