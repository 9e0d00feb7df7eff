#pragma once

#include <string_view>

namespace mutoscope {

// The result is true if the PCI bus has a GPU by this vendor, such as "0x10de", whether or not it has a driver.
bool has_graphics_card(std::string_view vendor);

}  // namespace mutoscope
