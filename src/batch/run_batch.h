#pragma once

#include "api/one_job.h"
#include "batch/takes.h"
#include "mutoscope/batch.h"

namespace mutoscope {

// A BatchJob adds to a OneJob what only a batch has.
struct BatchJob {
  OneJob job;
  Request request;
  Batch batch;
  std::vector<std::string> further_inputs;  // No take may replace these files, such as the one with the prompts.
  Reviser revised;
};

// This function implements generate_batch and plan_batch. Only rank 0 has the takes' outputs and writes the grid.
BatchReport run_batch(const BatchJob& job, const Observer& observer, const BatchObserver& batch_observer);

}  // namespace mutoscope
