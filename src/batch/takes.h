#pragma once

#include <functional>
#include <string>

#include "mutoscope/batch.h"
#include "settings/job_form.h"

namespace mutoscope {

// A Reviser gives a batch's setup with one take's changes, in place of `changed`.
using Reviser = std::function<Setup(const Changes&)>;
// `revised` may be empty.
std::vector<Take> takes_of(const Setup& setup, const Batch& batch, const Reviser& revised);
// A Reviser puts the result on top of a preset or a record, as if the user had typed the swept values too.
Changes with_swept(const Changes& typed, const Changes& swept);
// In the result, each setting whose files are swept has one of them.
Request with_swept_files(Request request, const Batch& batch);

// A batch that is empty has one take, which is just its setup.
bool is_empty(const Batch& batch);

// Whatever changes fastest from take to take has this many values.
int64_t fastest_count(const Setup& setup, const Batch& batch);

// In the result, {seed} and {n} have become these numbers.
std::string filled_in(std::string output, uint64_t seed, int64_t number);

}  // namespace mutoscope
