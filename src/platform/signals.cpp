#include "platform/signals.h"

#include <pthread.h>
#include <csignal>
#include <thread>

namespace mutoscope {

void handle_stop_signals(std::function<void(StopSignal)> handler) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction inherited{};
    sigaction(number, nullptr, &inherited);
    const bool under_nohup = number == SIGHUP && inherited.sa_handler == SIG_IGN;
    if (!under_nohup) sigaddset(&signals, number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals, handler = std::move(handler)] {
    for (int number = 0; sigwait(&signals, &number) == 0;)
      handler(number == SIGINT ? StopSignal::interrupt : StopSignal::terminate);
  }).detach();
}

void ignore_write_signals() {
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
}

}  // namespace mutoscope
