#pragma once

#include <CLI/CLI.hpp>
#include <string>

// These functions word the messages about a command line that can't be parsed.
namespace mutoscope::cli {

std::string explain(const CLI::ParseError& error, const CLI::App& program);
std::string ask_for_a_command(const CLI::App& parent);

}  // namespace mutoscope::cli
