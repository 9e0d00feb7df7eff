#pragma once

#include <span>
#include <stop_token>

#include "engine/bindings.h"
#include "engine/rank_context.h"
#include "output/state_file.h"

// These functions describe a job for its saved state.
namespace mutoscope {

// The result has the job, its settings and its model. `request` has been accepted, and `loras` has the LoRAs in use,
// of which the first `bound` are the pipeline's own.
StateHeader describe_job(const Options& options, const Request& request, const Bindings& loras, size_t bound,
                         const ModelFolder& model, const std::stop_token& stop);
Machine machine_of(const RankContext& context);

// The result has the settings that decide the video, and of their files only that there are some. It also has a digest
// of the scheduler's config.
Facts facts_of(Request settings, const ModelFolder& model);
// Two lists of bindings give the same text if they change the weights alike.
std::string text_of(std::span<const Binding> bindings);

}  // namespace mutoscope
