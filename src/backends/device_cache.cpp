#include "backends/device_cache.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "formats/json.h"
#include "formats/staging.h"
#include "mutoscope/error.h"

namespace mutoscope {

std::string DeviceCache::get(const std::string& key) {
  if (!entries_) entries_ = read();
  return (*entries_)[key];
}

void DeviceCache::set(const std::string& key, const std::string& value) {
  if (!entries_) entries_ = read();
  (*entries_)[key] = value;
  if (folder_.empty()) return;
  Entries stored = read();  // Another process may have added to it.
  stored[key] = value;
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  try {
    OutputFile file(folder_ + "/" + name_);
    file.write(nlohmann::json(stored).dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
    file.publish();
  } catch (const RunError&) {
    return;  // The next process finds it out again.
  }
}

DeviceCache::Entries DeviceCache::read() const {
  if (folder_.empty()) return {};
  try {
    Entries entries;
    for (const auto& [key, value] : Json::parse(File::open(folder_ + "/" + name_)).members())
      entries[key] = value.string();
    return entries;
  } catch (const InputError&) {
    return {};
  }
}

}  // namespace mutoscope
