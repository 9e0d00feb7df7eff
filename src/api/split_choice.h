#pragma once

#include <functional>

#include "engine/rank_context.h"
#include "engine/recipe.h"

// These functions choose how the ranks are split, if the user has not.
namespace mutoscope {

// Among the splits of `ranks` that fit in memory, the result moves the fewest bytes. If none fits, it needs the least
// memory. The transformer has `heads` heads.
Split cheapest_split(const Job& job, int ranks, int64_t heads, bool may_form_teams,
                     const std::function<Plan(const Ranks&)>& plan_one);

// A pipeline's groups and its shares of the weights are fixed when it is built, so all ranks call this together before
// that. Rank 0 plans the request, and the result has its choice.
Launch with_chosen_split(Launch launch, const Options& options, const Request& request, const std::stop_token& stop);

}  // namespace mutoscope
