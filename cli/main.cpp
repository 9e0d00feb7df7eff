
#include <cstdlib>
#include <iostream>

#include "base_setup.h"
#include "commands.h"
#include "interruption.h"
#include "mpirun_output.h"
#include "platform/machine.h"
#include "platform/signals.h"
#include "platform/standard_streams.h"
#include "resume_command.h"

namespace {

using mutoscope::Outcome;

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

int run(int argc, char** argv, mutoscope::World& world, const std::stop_token& signalled) {
  namespace cli = mutoscope::cli;
  cli::Arguments arguments{.launch = {&world}};
  const auto command = cli::parse(argc, argv, arguments);
  if (command) cli::apply_base_setup(*command, arguments, signalled);
  const bool generates = command == cli::generate || command == cli::resume;
  const bool is_shared = generates || command == cli::rewrite || command == cli::serve;
  const bool saves = generates && !arguments.dry_run && arguments.leads();
  const std::stop_callback on_signal(saves ? signalled : std::stop_token(), cli::announce_saving);
  return command && (is_shared || arguments.leads()) ? (*command)(arguments, world.stop()) : 0;
}

}  // namespace

int main(int argc, char** argv) {
  mutoscope::occupy_closed_streams();
  mutoscope::ignore_write_signals();  // A failed write cleans up, and a sudden death does not.
  // By default OpenMP's idle threads spin for milliseconds, and beside one busy program that makes small operations ten
  // times as slow. OpenMP reads this variable when the cpu module loads.
  if (mutoscope::environment_variable("OMP_WAIT_POLICY").empty())
    mutoscope::set_default_environment_variable("GOMP_SPINCOUNT", "300");
  mutoscope::cli::StdoutAfterStderr ordered_output;
  std::unique_ptr<mutoscope::World> world;
  Outcome outcome = outcome_of([&] {
    const std::stop_token signalled = mutoscope::cli::stop_on_signals();
    world = mutoscope::World::join(signalled);
    return run(argc, argv, *world, signalled);
  });
  if (world) outcome = world->conclude(outcome);
  if (!outcome.message.empty()) std::cerr << "mutoscope: " + outcome.message + '\n';
  return outcome.status;
}
