#pragma once

#include "commands.h"

namespace mutoscope::cli {

class Flags;

// The flags for the prompt and the seed must have been added before this call.
void add_batch_flags(Flags& flags, Arguments& arguments);

bool is_a_batch(const Arguments& arguments);
// The result has the prompts from their file, and is the same on all ranks.
Batch batch_of(const Arguments& arguments);
// In the result, each setting whose files are swept has one of them.
Request with_swept_files(Request request, const Batch& batch);

}  // namespace mutoscope::cli
