#pragma once

#include <span>
#include <string>

#include "mutoscope/batch.h"

// A grid shows a batch's takes side by side, each under its label.
namespace mutoscope {

// The check throws an InputError if the grid could not be made of these takes, which have not yet run.
void check_grid(const std::string& path, std::span<const TakeResult> takes, std::span<const std::string> inputs,
                bool only_to_plan, const std::stop_token& stop);

// The frames come from the takes' outputs, of which there is at least one. A row has `columns` takes, unless that makes
// a long strip. A PNG without a counter shows the middle of each take.
void write_grid(const std::string& path, std::span<const TakeResult> takes, int64_t columns,
                std::span<const std::string> inputs, const Observer& observer);

}  // namespace mutoscope
