#pragma once

#include <cstdint>
#include <functional>

namespace mutoscope {

enum class StopSignal : uint8_t { interrupt, terminate };

// From now on Ctrl-C, a hang-up and a request to terminate only call `handler`, on a thread of its own. Under nohup a
// hang-up stays ignored. Call this before any other thread exists.
void handle_stop_signals(std::function<void(StopSignal)> handler);

// After this call, a closed pipe or a limit on file sizes makes a write fail, instead of ending the process.
void ignore_write_signals();

}  // namespace mutoscope
