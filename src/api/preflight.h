#pragma once

#include "model_files/model_folder.h"
#include "output/output.h"

// These checks look at a planned job's files before its long work starts.
namespace mutoscope {

// Weights that are half downloaded are refused. People try out a job's size on zeros, so those get only a note.
void check_weights(const Checkpoint& weights, const Observer& observer);

// The output must be writable and must not replace any of `inputs`. Notes say what the user might not expect of it.
void check_destination(const OutputDescription& output, const Plan& plan, std::span<const std::string> inputs,
                       const Observer& observer);

}  // namespace mutoscope
