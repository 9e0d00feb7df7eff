#pragma once

#include <stop_token>

namespace mutoscope::cli {

// Turns Ctrl-C, a hang-up or a request to terminate into a stop request, so that a run can save its work. It must be
// called before any other thread exists. Only a deliberate further Ctrl-C, some seconds later, ends the process at
// once.
std::stop_token stop_on_signals();

// Tells the user that the run is saving, and how to end that.
void announce_saving();

}  // namespace mutoscope::cli
