#pragma once

#include <CLI/CLI.hpp>

namespace mutoscope::cli {

// The help of the program, and of the commands that are added after this call, then opens with examples.
void show_examples(CLI::App& program);

}  // namespace mutoscope::cli
