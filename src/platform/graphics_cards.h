#pragma once

#include <string_view>

namespace mutoscope {

// The result is true if the PCI bus has a GPU by this vendor, such as "0x10de", whether or not it has a driver.
bool has_graphics_card(std::string_view vendor);
// The result is true if the kernel has a driver for some GPU that can compute. A server's plain display has none.
bool has_gpu_driver();

}  // namespace mutoscope
