#include "platform/graphics_cards.h"

#include <unistd.h>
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

// These are a render node, NVIDIA's own driver, and a GPU that Windows lends to WSL.
bool has_gpu_driver() {
  std::error_code error;
  for (std::filesystem::directory_iterator node("/dev/dri", error); node != std::filesystem::directory_iterator();
       node.increment(error)) {
    if (node->path().filename().string().starts_with("renderD")) return true;
  }
  return access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0;
}

}  // namespace mutoscope
