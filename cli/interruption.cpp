#include "interruption.h"

#include <cstdlib>
#include <iostream>

#include "core/text.h"
#include "platform/machine.h"
#include "platform/signals.h"
#include "platform/standard_streams.h"
#include "ranks/world.h"

namespace mutoscope::cli {
namespace {

constexpr int kSecondsToSave = 3;
// A key that is held down repeats faster than this.
constexpr double kSecondsBetweenPresses = 0.5;

}  // namespace

std::stop_token stop_on_signals() {
  std::stop_source source;
  // A closing terminal or a launcher sends several signals, and an impatient user presses several times.
  handle_stop_signals([source, since_first = Stopwatch(), previous = 0.0](StopSignal signal) mutable {
    if (!source.stop_requested()) {
      since_first = Stopwatch();
      source.request_stop();
    } else if (signal == StopSignal::interrupt) {
      const double now = since_first.seconds();
      if (now >= kSecondsToSave && now - previous >= kSecondsBetweenPresses) std::_Exit(Outcome::interrupted);
      previous = now;
    }
  });
  return source.get_token();
}

// On a terminal, the bar and the echo of Ctrl-C have left the line open.
void announce_saving() {
  std::cerr << concat(stderr_is_a_terminal() ? "\n" : "", "note: stopping, and saving what is finished. After ",
                      kSecondsToSave, " s, another Ctrl-C gives that up\n");
}

}  // namespace mutoscope::cli
