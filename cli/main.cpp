#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "commands.h"
#include "core/machine.h"

namespace {

constexpr int kFailure = 1;
constexpr int kBadInput = 2;
constexpr int kInterrupted = 130;

// Turns Ctrl-C, or a request to terminate, into a stop request, so that a run can clean up. It must exist before any
// other thread does. If the run has not ended some seconds later, another Ctrl-C ends it at once.
class Interruption {
 public:
  Interruption() {
    sigemptyset(&signals_);
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
      struct sigaction inherited{};
      sigaction(number, nullptr, &inherited);
      const bool under_nohup = number == SIGHUP && inherited.sa_handler == SIG_IGN;
      if (!under_nohup) sigaddset(&signals_, number);
    }
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    std::thread([signals = signals_, source = source_]() mutable {
      int number = 0;
      sigwait(&signals, &number);
      source.request_stop();
      sleep(3);
      sigwait(&signals, &number);
      _exit(kInterrupted);
    }).detach();
  }

  std::stop_token token() const { return source_.get_token(); }

 private:
  sigset_t signals_{};
  std::stop_source source_;
};

int fail(const char* message, int status) {
  std::cerr << "mutoscope: " << message << '\n';
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  // A file size limit or a closed pipe should be a failed write, which cleans up, and not a sudden death.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  // By default OpenMP's idle threads spin for milliseconds, and beside one busy program that makes small operations ten
  // times as slow. It reads this when the cpu module loads.
  if (mutoscope::environment_variable("OMP_WAIT_POLICY").empty()) setenv("GOMP_SPINCOUNT", "300", 0);
  try {
    const Interruption interruption;
    mutoscope::cli::Arguments arguments;
    const auto command = mutoscope::cli::parse(argc, argv, arguments);
    const int status = command ? (*command)(arguments, interruption.token()) : 0;
    return std::cout.flush() ? status : fail("standard output can't be written", kFailure);
  } catch (const mutoscope::InputError& error) {
    return fail(error.what(), kBadInput);
  } catch (const mutoscope::Cancelled& error) {
    return fail(error.what(), kInterrupted);
  } catch (const std::bad_alloc&) {
    return fail("out of memory. Make a smaller or shorter video", kFailure);
  } catch (const std::exception& error) {
    return fail(error.what(), kFailure);
  }
}
