#pragma once

#include <CLI/CLI.hpp>
#include <span>
#include <string>

// These functions word the messages about a command line that can't be parsed.
namespace mutoscope::cli {

// The result is the words after the program's name that choose this command, such as "lora merge".
std::string path_of(const CLI::App& command);

// The check throws an InputError, with a suggestion, for the first of `words` that the command doesn't take. It comes
// before CLI11's parsing, which would read -steps as -s teps, and would blame a missing flag before a mistyped one.
void check_words(const CLI::App& program, std::span<char* const> words);

std::string explain(const CLI::ParseError& error, const CLI::App& program);
std::string ask_for_a_command(const CLI::App& parent);

}  // namespace mutoscope::cli
