#pragma once

#include "commands.h"

namespace mutoscope::cli {

class Flags;

// The flags for the prompt and the seed must have been added before this call.
void add_batch_flags(Flags& flags, Arguments& arguments);

bool is_a_batch(const Arguments& arguments);
// The result has the prompts from their file, and is the same on all ranks.
Batch batch_of(const Arguments& arguments);

}  // namespace mutoscope::cli
