#include "platform/machine.h"

#include <arpa/inet.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <optional>
#include <set>
#include <sstream>
#include <vector>

namespace mutoscope {
namespace {

// The result is the rest of the first line that starts with `label`.
std::string field(const std::string& path, std::string_view label = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(label)) return line.substr(label.size());
  }
  return "";
}

std::optional<int64_t> number(const std::string& path, std::string_view label = "") {
  int64_t value = 0;
  if (std::istringstream(field(path, label)) >> value) return value;
  return std::nullopt;
}

// The result lists this process's cgroup (version 2) and those above it, any of which may set a limit.
std::vector<std::string> control_groups() {
  std::vector<std::string> folders{"/sys/fs/cgroup"};
  for (std::string group = field("/proc/self/cgroup", "0::"); group.size() > 1 && group[0] == '/';) {
    folders.push_back("/sys/fs/cgroup" + group);
    group.resize(group.rfind('/'));
  }
  return folders;
}

}  // namespace

int usable_cores() {
  cpu_set_t allowed;
  std::set<std::string> cores;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    // Two threads of one core share its multipliers and its cache, so the second gains nothing.
    const std::string siblings =
        field("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list");
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }

  int64_t count = std::ssize(cores);
  const auto keep_within = [&count](const std::string& quota_and_period) {
    int64_t quota = 0;
    int64_t period = 0;
    std::istringstream(quota_and_period) >> quota >> period;
    if (quota > 0 && period > 0) count = std::min(count, (quota + period - 1) / period);
  };
  for (const std::string& group : control_groups()) keep_within(field(group + "/cpu.max"));
  keep_within(field("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") + " " + field("/sys/fs/cgroup/cpu/cpu.cfs_period_us"));
  return static_cast<int>(std::max<int64_t>(count, 1));
}

int first_usable_cpu() {
  cpu_set_t allowed;
  int cpu = 0;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return cpu;
  while (cpu < CPU_SETSIZE && !CPU_ISSET(cpu, &allowed)) ++cpu;
  return cpu;
}

int installed_cpus() { return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)); }

int64_t available_memory() {
  const std::optional<int64_t> kilobytes = number("/proc/meminfo", "MemAvailable:");
  int64_t available = kilobytes ? *kilobytes * 1024 : std::numeric_limits<int64_t>::max();
  const auto keep_within = [&available](std::optional<int64_t> limit, std::optional<int64_t> used) {
    if (limit) available = std::min(available, *limit - used.value_or(0));
  };
  // Cached files count against a container's limit too, but the system evicts them when it needs the room.
  for (const std::string& group : control_groups()) {
    keep_within(number(group + "/memory.max"), number(group + "/memory.stat", "anon "));
  }
  keep_within(number("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
              number("/sys/fs/cgroup/memory/memory.stat", "total_rss "));
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    keep_within(limit.rlim_cur, number("/proc/self/status", "VmSize:").value_or(0) * 1024);
  }
  return std::max<int64_t>(available, 0);
}

int64_t resident_bytes() { return number("/proc/self/status", "VmRSS:").value_or(0) * 1024; }

int64_t peak_resident_bytes() { return number("/proc/self/status", "VmHWM:").value_or(0) * 1024; }

std::string processor_name() {
  const auto value = [](std::string_view label) {
    const std::string line = field("/proc/cpuinfo", label);
    return line.substr(std::min(line.find_first_not_of("\t :"), line.size()));
  };
  // Virtual machines give several generations of processor one name.
  return value("model name") + " (family " + value("cpu family") + ", model " + value("model\t") + ")";
}

bool request_amx() {
#ifdef __x86_64__
  constexpr int kRequestPermission = 0x1023;  // This is ARCH_REQ_XCOMP_PERM, which needs Linux 5.16.
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

bool is_ip_address(const std::string& text) {
  in6_addr address{};
  return inet_pton(AF_INET, text.c_str(), &address) == 1 || inet_pton(AF_INET6, text.c_str(), &address) == 1;
}

void set_default_environment_variable(const char* name, const char* value) { setenv(name, value, 0); }

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string environment_variables_starting(const std::string& prefix) {
  std::string lines;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const std::string line = *entry; line.starts_with(prefix)) lines += line + "\n";
  }
  return lines;
}

std::string cache_folder() {
  if (const std::string cache = environment_variable("XDG_CACHE_HOME"); !cache.empty()) return cache + "/mutoscope";
  if (const std::string home = environment_variable("HOME"); !home.empty()) return home + "/.cache/mutoscope";
  return "";
}

double Stopwatch::now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace mutoscope
