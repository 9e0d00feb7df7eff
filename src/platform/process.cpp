#include "platform/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>

#include "core/stop.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

// Returns an errno value, or 0.
int spawn(pid_t& id, std::vector<std::string>& command, const std::string& folder, int input, int output, int log) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
  posix_spawn_file_actions_addchdir_np(&actions, folder.c_str());
  // In a process group of its own, the child doesn't get the terminal's Ctrl-C, and so ends only when we say.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

  const int error = posix_spawn(&id, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

std::vector<std::string> find_programs(std::string_view name) {
  std::vector<std::string> programs;
  std::istringstream folders(name.find('/') == std::string::npos ? environment_variable("PATH") : ".");
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::error_code error;
    const std::filesystem::path path = std::filesystem::absolute(std::filesystem::path(folder) / name, error);
    if (std::filesystem::is_regular_file(path, error) && access(path.c_str(), X_OK) == 0) programs.push_back(path);
  }
  return programs;
}

File output_of(std::vector<std::string> command, const File& input, const std::stop_token& stop) {
  const Descriptor source(open(input.name().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!source) input.refuse("can't be read: " + system_message(errno));
  const Descriptor output(memfd_create("output", MFD_CLOEXEC));
  if (!output) throw RunError("there is no room for its output: " + system_message(errno));
  Process(std::move(command), source, output, stop).finish();
  return File::open(concat("/proc/self/fd/", output.get()));
}

Process::Process(std::vector<std::string> command, const std::string& working_folder, std::stop_token stop)
    : name_(command.at(0)), stop_(std::move(stop)), log_(memfd_create("log", MFD_CLOEXEC)) {
  // A socket, unlike a pipe, can be written to without the risk of SIGPIPE.
  std::array ends{-1, -1};
  int error = log_ && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? 0 : errno;
  input_ = Descriptor(ends[0]);
  const Descriptor childs_end(ends[1]);
  if (error == 0) error = spawn(id_, command, working_folder, childs_end.get(), log_.get(), log_.get());
  if (error != 0) throw RunError(concat(name_, " can't be started: ", system_message(error)));
}

Process::Process(std::vector<std::string> command, const Descriptor& input, const Descriptor& output,
                 std::stop_token stop)
    : name_(command.at(0)), stop_(std::move(stop)), log_(memfd_create("log", MFD_CLOEXEC)) {
  const int error = log_ ? spawn(id_, command, "/", input.get(), output.get(), log_.get()) : errno;
  if (error != 0) throw RunError(concat(name_, " can't be started: ", system_message(error)));
}

Process::~Process() {
  if (id_ < 0) return;
  kill(-id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

void Process::write(std::string_view bytes) {
  while (!bytes.empty()) {
    check_for_stop();
    const ssize_t sent = send(input_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) {
      bytes.remove_prefix(sent);
    } else if (errno == EAGAIN || errno == EINTR) {
      pollfd writable{.fd = input_.get(), .events = POLLOUT, .revents = 0};
      poll(&writable, 1, 50);
    } else {
      finish();
      throw RunError(name_ + " stopped reading before the end");
    }
  }
}

void Process::finish() {
  shutdown(input_.get(), SHUT_WR);  // closing is not enough if this process has forked meanwhile
  input_ = Descriptor();
  int status = 0;
  while (waitpid(id_, &status, WNOHANG) == 0) {
    check_for_stop();
    poll(nullptr, 0, 2);
  }
  id_ = -1;
  if (WIFSIGNALED(status)) throw RunError(concat(name_, " was killed by signal ", WTERMSIG(status), complaint()));
  if (WEXITSTATUS(status) != 0) throw RunError(concat(name_, " failed with status ", WEXITSTATUS(status), complaint()));
}

void Process::check_for_stop() const { throw_if_stopped(stop_); }

// The first line has the cause; later ones have its consequences.
std::string Process::complaint() const {
  std::string log(1024, '\0');
  log.resize(std::max<ssize_t>(pread(log_.get(), log.data(), log.size(), 0), 0));
  return log.empty() ? "" : ": " + quote(log.substr(0, log.find('\n')));
}

}  // namespace mutoscope
