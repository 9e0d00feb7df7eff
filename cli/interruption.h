#pragma once

#include <stop_token>

namespace mutoscope::cli {

// `stop_on_signals` turns Ctrl-C, a hang-up or a request to terminate into a stop request, so that a run can save its
// work. It must be called before any other thread exists. Only a deliberate further Ctrl-C, some seconds later, ends
// the process at once.
std::stop_token stop_on_signals();

// The note tells the user that the run is saving its work, and how to cut that short.
void announce_saving();

}  // namespace mutoscope::cli
