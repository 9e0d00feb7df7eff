// Loaded with LD_PRELOAD, it logs each sync and each rename to the file that SPY_LOG names, with the file's inode.
// If SPY_SIGNAL is "CALL NUMBER MICROSECONDS", the process gets that signal so long after that many calls.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <thread>

namespace {

void signal_if_due() {
  static std::atomic<int> calls = 0;
  const char* order = getenv("SPY_SIGNAL");
  int call = 0;
  int number = 0;
  unsigned microseconds = 0;
  if (order == nullptr || !(std::istringstream(order) >> call >> number >> microseconds) || ++calls != call) return;
  std::thread sender([=] {
    usleep(microseconds);
    kill(getpid(), number);
  });
  microseconds == 0 ? sender.join() : sender.detach();
}

void log_call(const char* call, int folder, const char* path) {
  struct stat status{};
  if (fstatat(folder, path, &status, AT_EMPTY_PATH) != 0) return;
  const int log = open(getenv("SPY_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0600);
  dprintf(log, "%s %lu\n", call, status.st_ino);
  close(log);
  signal_if_due();
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int fsync(int file) {
  log_call("sync", file, "");
  return static_cast<int>(syscall(SYS_fsync, file));
}

extern "C" int rename(const char* from, const char* to) noexcept {
  log_call("rename", AT_FDCWD, from);
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
