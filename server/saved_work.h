#pragma once

#include "store.h"

// A running job saves its state beside its video, and goes on from it when the server starts again.
namespace mutoscope::server {

// The job's folder keeps only its uploads and what it needs to resume.
void keep_saved_work(const Store& store, const Video& video);

// The result counts the steps in the job's state. It is 0 if the state is missing or damaged.
int64_t saved_steps_of(const Store& store, const Video& video);

}  // namespace mutoscope::server
