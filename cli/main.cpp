#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "commands.h"
#include "core/machine.h"
#include "mpirun_output.h"

namespace {

using mutoscope::Outcome;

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
      _exit(Outcome::interrupted);
    }).detach();
  }

  std::stop_token token() const { return source_.get_token(); }

 private:
  sigset_t signals_{};
  std::stop_source source_;
};

Outcome outcome_of(const std::function<int()>& work) {
  try {
    const int status = work();
    if (!std::cout.flush()) return {Outcome::failure, "standard output can't be written"};
    return {static_cast<Outcome::Status>(status)};
  } catch (const mutoscope::InputError& error) {
    return {Outcome::bad_input, error.what()};
  } catch (const mutoscope::Cancelled& error) {
    return {Outcome::interrupted, error.what()};
  } catch (const std::bad_alloc&) {
    return {Outcome::failure, "out of memory. Make a smaller or shorter video"};
  } catch (const std::exception& error) {
    return {Outcome::failure, error.what()};
  }
}

int run(int argc, char** argv, mutoscope::World& world) {
  namespace cli = mutoscope::cli;
  cli::Arguments arguments{.launch = {&world}};
  const auto command = cli::parse(argc, argv, arguments);
  const bool is_shared = command == cli::generate || command == cli::rewrite || command == cli::serve;
  return command && (is_shared || arguments.leads()) ? (*command)(arguments, world.stop()) : 0;
}

}  // namespace

int main(int argc, char** argv) {
  // A file size limit or a closed pipe should be a failed write, which cleans up, and not a sudden death.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  // By default OpenMP's idle threads spin for milliseconds, and beside one busy program that makes small operations ten
  // times as slow. It reads this when the cpu module loads.
  if (mutoscope::environment_variable("OMP_WAIT_POLICY").empty()) setenv("GOMP_SPINCOUNT", "300", 0);
  mutoscope::cli::StdoutAfterStderr ordered_output;
  std::unique_ptr<mutoscope::World> world;
  Outcome outcome = outcome_of([&] {
    world = mutoscope::World::join(Interruption().token());
    return run(argc, argv, *world);
  });
  if (world) outcome = world->conclude(outcome);
  if (!outcome.message.empty()) std::cerr << "mutoscope: " + outcome.message + '\n';
  return outcome.status;
}
