#pragma once

#include <map>
#include <optional>
#include <string>

namespace mutoscope {

// A DeviceCache is a per-user file of what has been found out about devices. One that is missing, damaged or read-only
// costs time only.
class DeviceCache {
 public:
  // With an empty folder nothing is kept on disk.
  DeviceCache(std::string folder, std::string name) : folder_(std::move(folder)), name_(std::move(name)) {}

  // The result is empty for an unknown key.
  std::string get(const std::string& key);
  void set(const std::string& key, const std::string& value);

 private:
  using Entries = std::map<std::string, std::string>;

  Entries read() const;

  std::string folder_;
  std::string name_;
  std::optional<Entries> entries_;
};

}  // namespace mutoscope
