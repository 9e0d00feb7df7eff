#include "platform/graphics_cards.h"

#include <filesystem>
#include <fstream>
#include <string>

namespace mutoscope {

bool has_graphics_card(std::string_view vendor) {
  constexpr std::string_view kDisplayClass = "0x03";
  std::error_code error;
  for (std::filesystem::directory_iterator device("/sys/bus/pci/devices", error);
       device != std::filesystem::directory_iterator(); device.increment(error)) {
    std::string own_vendor;
    std::string own_class;
    std::ifstream(device->path() / "vendor") >> own_vendor;
    std::ifstream(device->path() / "class") >> own_class;
    if (own_vendor == vendor && own_class.starts_with(kDisplayClass)) return true;
  }
  return false;
}

}  // namespace mutoscope
