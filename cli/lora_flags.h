#pragma once

#include <functional>

#include "commands.h"
#include "flags.h"

namespace mutoscope::cli {

using AddCommand = std::function<Flags(const char* name, const char* help, Command command)>;

// This adds the commands under `mutoscope lora`, with their flags.
void add_lora_commands(const AddCommand& add_command, Arguments& arguments);

}  // namespace mutoscope::cli
