#pragma once

#include "engine/recipe.h"

// What users are told about a plan.
namespace mutoscope {

// "the plan needs 1.2 GB of 8 GB: transformer 1.1 GB, vae 0.4 GB"
std::string needs_of(const Plan& plan);
// What would make a plan smaller, which may be nothing. `ways_to_shrink` is the job's own advice.
Message remedies_for(const Plan& plan, const Message& ways_to_shrink, int64_t adapter_bytes);
// Says so if the network streams, or works in tiles.
void note_squeezing(const Plan::Network& network, const NoteSink& note);

}  // namespace mutoscope
