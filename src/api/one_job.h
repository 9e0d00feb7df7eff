#pragma once

#include "engine/rank_context.h"
#include "rewriter/rewriter.h"

// These jobs download only the parts that they run.
namespace mutoscope {

// OneJob adds what the public functions leave at their defaults: the ranks, and an observer for the downloads alone.
struct OneJob {
  Options options;
  Launch launch;
  Observer downloads;
  bool only_to_plan = false;
};

// A job runs the text encoder unless its inputs hold all of the embeddings that it needs.
bool reads_text(const Options& options, const Request& request, const std::stop_token& stop);

// These two functions implement generate_once, plan_once and decode_once.
Report run_once(const OneJob& job, const Request& typed, const Observer& observer);
Report decode_job_once(const OneJob& job, const std::string& latents, const Request& request, const Observer& observer);

// The result has the names that the user gave for networks, in place of the paths that they were downloaded to.
Report as_typed(Report report, const Request& typed, bool is_a_plan);

// `rewrite_once` runs only the request's rewriter.
Rewritten rewrite_once(const OneJob& job, Request request, RewriteMode mode, const Observer& observer);

}  // namespace mutoscope
