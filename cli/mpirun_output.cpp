#include "mpirun_output.h"

#include <chrono>
#include <iostream>
#include <thread>

#include "platform/machine.h"
#include "platform/standard_streams.h"

namespace mutoscope::cli {
namespace {

// The wait is limited to this many seconds, since a script between mpirun and the program may never read.
constexpr double kPatience = 3;

bool under_mpirun() { return !environment_variable("OMPI_COMM_WORLD_SIZE").empty(); }

}  // namespace

StdoutAfterStderr::StdoutAfterStderr() {
  if (!under_mpirun()) return;
  std::cout.tie(&tied_);
  std::cerr.tie(nullptr);  // Otherwise each write to std::cerr, from any thread, would flush std::cout and so wait too.
}

StdoutAfterStderr::~StdoutAfterStderr() { std::cout.tie(nullptr); }

int StdoutAfterStderr::sync() {
  const Stopwatch waited;
  while (!gave_up_ && stderr_has_unread_bytes()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    gave_up_ = waited.seconds() > kPatience;
  }
  return 0;
}

void let_mpirun_read_stdout() {
  if (under_mpirun()) std::this_thread::sleep_for(std::chrono::milliseconds(200));
}

}  // namespace mutoscope::cli
