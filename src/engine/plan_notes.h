#pragma once

#include "core/size_unit.h"
#include "engine/recipe.h"

// These functions describe a plan to the user, with its sizes in `unit`.
namespace mutoscope {

// The result reads like "the plan needs 1.2 GB of 8 GB: transformer 1.1 GB, vae 0.4 GB".
std::string needs_of(const Plan& plan, const SizeUnit& unit);
// The result says how to make the plan smaller, and may be empty. `ways_to_shrink` is the job's own advice.
Message remedies_for(const Plan& plan, const Message& ways_to_shrink, int64_t adapter_bytes, const SizeUnit& unit);
// The user gets a note if the network streams its weights or works in tiles.
void note_squeezing(const Plan::Network& network, const SizeUnit& unit, const NoteSink& note);

}  // namespace mutoscope
