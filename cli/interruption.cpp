#include "interruption.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <thread>

#include "core/text.h"
#include "platform/machine.h"
#include "ranks/world.h"

namespace mutoscope::cli {
namespace {

constexpr int kSecondsToSave = 3;
// A key that is held down repeats faster than this.
constexpr double kSecondsBetweenPresses = 0.5;

// A closing terminal or a launcher sends several signals, and an impatient user presses several times.
[[noreturn]] void wait_for_signals(const sigset_t& signals, std::stop_source& source) {
  int number = 0;
  sigwait(&signals, &number);
  const Stopwatch since_first;
  source.request_stop();
  for (double previous = 0;;) {
    sigwait(&signals, &number);
    if (number != SIGINT) continue;
    const double now = since_first.seconds();
    if (now >= kSecondsToSave && now - previous >= kSecondsBetweenPresses) _exit(Outcome::interrupted);
    previous = now;
  }
}

}  // namespace

std::stop_token stop_on_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction inherited{};
    sigaction(number, nullptr, &inherited);
    const bool under_nohup = number == SIGHUP && inherited.sa_handler == SIG_IGN;
    if (!under_nohup) sigaddset(&signals, number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::stop_source source;
  std::thread([signals, source]() mutable { wait_for_signals(signals, source); }).detach();
  return source.get_token();
}

// On a terminal, the bar and the echo of Ctrl-C have left the line open.
void announce_saving() {
  std::cerr << concat(isatty(STDERR_FILENO) != 0 ? "\n" : "", "note: stopping, and saving what is finished. After ",
                      kSecondsToSave, " s, another Ctrl-C gives that up\n");
}

}  // namespace mutoscope::cli
