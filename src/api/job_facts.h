#pragma once

#include <span>
#include <stop_token>

#include "engine/rank_context.h"
#include "output/state_file.h"

// These functions describe a job for its saved state.
namespace mutoscope {

// The result has the job, its settings and its model. `request` has been accepted, and `bindings` has the LoRAs in use,
// of which the first `bound` are the pipeline's own.
StateHeader describe_job(const Options& options, const Request& request, std::span<const Binding> bindings,
                         size_t bound, const ModelFolder& model, const std::stop_token& stop);
Machine machine_of(const RankContext& context);

// The result has the settings that decide the video, and of their files only that there are some.
Facts facts_of(Request settings);
// Two lists of bindings give the same text if they change the weights alike.
std::string text_of(std::span<const Binding> bindings);

}  // namespace mutoscope
