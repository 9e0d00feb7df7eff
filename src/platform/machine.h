#pragma once

#include <cstdint>
#include <string>

namespace mutoscope {

// The result counts the physical cores within this process's affinity mask and its container's quota.
int usable_cores();
int first_usable_cpu();
// The result counts the whole machine's CPUs, with each thread of a core as one.
int installed_cpus();
// The result is the number of bytes that this process can still allocate, within its container's limit.
int64_t available_memory();
// These functions return the memory that this process holds, and the most that it has held.
int64_t resident_bytes();
int64_t peak_resident_bytes();
std::string processor_name();
// `request_amx` asks the system to let this process use the AMX tile registers, and returns true if it may.
bool request_amx();

std::string host_name();
// The result is true for an IPv4 or IPv6 address, and false for a host name.
bool is_ip_address(const std::string& text);
// The result is empty if the variable is not set.
std::string environment_variable(const char* name);
// The result has a line NAME=VALUE for each variable whose name starts so.
std::string environment_variables_starting(const std::string& prefix);
// A variable that is already set keeps its value. Call this before any other thread exists.
void set_default_environment_variable(const char* name, const char* value);
// Per-user caches go in this folder. The result is empty if neither XDG_CACHE_HOME nor HOME is set.
std::string cache_folder();

class Stopwatch {
 public:
  double seconds() const { return now() - start_; }

 private:
  // `now` is not inline, since <chrono> would add a second to the compile time of every file.
  static double now();

  double start_ = now();
};

}  // namespace mutoscope
