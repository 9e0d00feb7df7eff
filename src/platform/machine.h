#pragma once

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
// The memory that this process holds, and the most that it has held.
int64_t resident_bytes();
int64_t peak_resident_bytes();
std::string processor_name();
// Asks the system to let this process use the AMX tile registers, and says whether it may.
bool request_amx();

std::string host_name();
// Whether this is an IPv4 or IPv6 address, and not a name.
bool is_ip_address(const std::string& text);
// Empty if it is not set.
std::string environment_variable(const char* name);
// It keeps a value that is already set. Call it before any other thread exists.
void set_default_environment_variable(const char* name, const char* value);
// Where per-user caches go; empty if there is no home.
std::string cache_folder();

class Stopwatch {
 public:
  double seconds() const { return now() - start_; }

 private:
  // It is not inline, since <chrono> would add a second to the compile time of every file.
  static double now();

  double start_ = now();
};

}  // namespace mutoscope
