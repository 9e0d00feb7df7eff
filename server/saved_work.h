#pragma once

#include "store.h"

// A running job saves its state beside its video, and goes on from it when the server starts again.
namespace mutoscope::server {

// The job's folder keeps only its uploads and what it needs to resume.
void keep_saved_work(const Store& store, const Video& video);

// A video takes its name only when it is whole, and the job's thumbnail is written before that.
bool has_its_results(const Store& store, const Video& video);
// The job's folder keeps only its uploads, its video and its thumbnail.
void keep_results(const Store& store, const Video& video);

// The result counts the steps in the job's state. It is 0 if the state is missing or damaged.
int64_t saved_steps_of(const Store& store, const Video& video);

}  // namespace mutoscope::server
