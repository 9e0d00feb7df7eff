#include "platform/child.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <array>
#include <boost/process/v1/args.hpp>
#include <boost/process/v1/child.hpp>
#include <boost/process/v1/error.hpp>
#include <boost/process/v1/exe.hpp>
#include <boost/process/v1/extend.hpp>
#include <boost/process/v1/posix.hpp>
#include <cerrno>
#include <csignal>
#include <memory>
#include <system_error>
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

namespace process = boost::process::v1;

// Until it has started its program, the child shares this process's memory, so no signal's handler may run in it.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

// This function runs in the child. The terminal signals only its own process group, which the child leaves.
void leave_parents_signals() {
  setpgid(0, 0);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) signal(number, SIG_DFL);
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

}  // namespace

struct Child::Handle {
  process::child child;
};

// A plain fork would copy the page tables of all the loaded weights.
Child::Child(const std::vector<std::string>& command, const std::string& working_folder, const Streams& streams) {
  std::error_code error;
  int folder_error = 0;
  // Boost's own start_dir would go on in the wrong folder if it failed.
  const auto set_up = [&](auto& /*executor*/) {
    if (!working_folder.empty() && chdir(working_folder.c_str()) != 0) {
      folder_error = errno;
      _exit(1);
    }
    leave_parents_signals();
  };
  const BlockedSignals blocked;
  handle_ = std::make_unique<Handle>(
      process::child(process::exe(command.at(0)), process::args(std::vector(command.begin() + 1, command.end())),
                     process::posix::fd.bind(STDIN_FILENO, streams.input.get()),
                     process::posix::fd.bind(STDOUT_FILENO, streams.output.get()),
                     process::posix::fd.bind(STDERR_FILENO, streams.errors.get()), process::posix::use_vfork,
                     process::extend::on_exec_setup(set_up), error));
  if (folder_error != 0) {
    handle_->child.wait(error);
    error.assign(folder_error, std::generic_category());
  }
  if (error) throw RunError(command[0] + " can't be started: " + error.message());
}

Child::~Child() {
  std::error_code ignored;
  if (!handle_->child.running(ignored)) return;
  kill(-handle_->child.id(), SIGKILL);
  handle_->child.wait(ignored);
}

std::optional<Child::Exit> Child::try_wait() {
  if (std::error_code ignored; handle_->child.running(ignored)) {
    poll(nullptr, 0, 2);
    return std::nullopt;
  }
  return Exit{WIFSIGNALED(handle_->child.native_exit_code()), handle_->child.exit_code()};
}

// The pipe is a socket, since only a socket can be written to without the risk of SIGPIPE.
Pipe::Pipe() {
  std::array ends{-1, -1};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw RunError("no pipe can be opened: " + std::generic_category().message(errno));
  writing_end_ = Descriptor(ends[0]);
  reading_end_ = Descriptor(ends[1]);
}

std::optional<size_t> Pipe::try_read(std::span<std::byte> bytes) const {
  pollfd readable{.fd = reading_end_.get(), .events = POLLIN, .revents = 0};
  poll(&readable, 1, 50);
  const ssize_t received = recv(reading_end_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (received > 0) return received;
  if (received < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  return std::nullopt;
}

std::optional<size_t> Pipe::try_write(std::string_view bytes) const {
  const ssize_t sent = send(writing_end_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  if (sent >= 0) return sent;
  if (errno != EAGAIN && errno != EINTR) return std::nullopt;
  pollfd writable{.fd = writing_end_.get(), .events = POLLOUT, .revents = 0};
  poll(&writable, 1, 50);
  return 0;
}

void Pipe::close() {
  shutdown(writing_end_.get(), SHUT_WR);  // Closing is not enough if this process has forked meanwhile.
  writing_end_ = Descriptor();
}

}  // namespace mutoscope
