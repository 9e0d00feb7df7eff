#pragma once

#include "engine/rank_context.h"
#include "rewriter/rewriter.h"

// Jobs that download only what they run.
namespace mutoscope {

// What the public functions leave to their defaults: the ranks, and an observer for the downloads alone.
struct OneJob {
  Options options;
  Launch launch;
  Observer downloads;
  bool only_to_plan = false;
};

// These are behind generate_once, plan_once and decode_once.
Report run_once(const OneJob& job, const Request& typed, const Observer& observer);
Report decode_job_once(const OneJob& job, const std::string& latents, const Request& request, const Observer& observer);

// Runs only the request's rewriter.
Rewritten rewrite_once(const OneJob& job, Request request, RewriteMode mode, const Observer& observer);

}  // namespace mutoscope
