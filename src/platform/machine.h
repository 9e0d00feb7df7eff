#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace mutoscope {

// The cores that this process may use: physical ones, within its affinity mask and its container's quota.
int usable_cores();
int first_usable_cpu();
// Of the whole machine, counting each thread of a core.
int installed_cpus();
// The bytes that this process can still take, within its container's limit.
int64_t available_memory();
// The most memory that this process has held.
int64_t peak_resident_bytes();
std::string processor_name();
// Empty if it is not set.
std::string environment_variable(const char* name);
// Where per-user caches go; empty if there is no home.
std::string cache_folder();

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace mutoscope
