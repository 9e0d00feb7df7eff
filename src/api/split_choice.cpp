#include "api/split_choice.h"

#include <algorithm>
#include <set>

#include "api/requests.h"

namespace mutoscope {
namespace {

// Costs compare by their members in order.
struct SplitCost {
  auto operator<=>(const SplitCost&) const = default;

  int64_t missing_bytes = 0;  // A rank lacks this much memory.
  double moved_bytes = 0;     // A rank sends this much to the others, or loads again as streamed weights.
};

SplitCost cost_of(const Plan& plan, int64_t steps) {
  // Two experts take about half of the steps each.
  const auto experts = static_cast<double>(std::ranges::count_if(plan.networks, is_transformer));
  SplitCost cost{.missing_bytes = std::max<int64_t>(plan.peak_bytes - plan.available_bytes, 0) +
                                  std::max<int64_t>(plan.host_peak_bytes - plan.host_available_bytes, 0)};
  for (const Plan::Network& network : plan.networks) {
    cost.moved_bytes += network.traffic_bytes;
    if (is_transformer(network))
      cost.moved_bytes += static_cast<double>(network.streamed_bytes) * static_cast<double>(steps) / experts;
  }
  return cost;
}

// Teams must divide the passes, or some would wait for the others.
std::vector<Split> possible_splits(const Job& job, int ranks, int64_t heads, bool may_form_teams) {
  std::vector<Split> splits;
  for (int teams = 1; teams <= (may_form_teams ? job.passes() : 1); ++teams) {
    for (int sequence = 1; sequence <= (job.splits_sequence() ? ranks : 1); ++sequence) {
      const Split split{teams, sequence};
      if (job.passes() % teams == 0 && ranks % (teams * sequence) == 0 && split.shards(ranks) <= heads)
        splits.push_back(split);
    }
  }
  return splits;
}

// The planning pipeline has no world, so it exchanges nothing with the ranks that wait for its choice.
Split planned_split(Launch launch, int neighbours, const Options& options, const Request& request,
                    const std::stop_token& stop) try {
  launch.planned_ranks = std::exchange(launch.world, nullptr)->everyone()->size();
  launch.planned_neighbours = neighbours;
  launch.use = Launch::Use::one_plan;
  launch.has_rewriter = false;
  launch.answers_user = false;
  const Report report = Pipeline(options, launch).plan(without_rewriter(request), {.stop = stop});
  return {static_cast<int>(report.guidance_ranks), static_cast<int>(report.sequence_ranks)};
} catch (const InputError&) {
  return {};  // The real pipeline will find the same mistake, and report it on all ranks.
}

}  // namespace

Split cheapest_split(const Job& job, int ranks, int64_t heads, bool may_form_teams,
                     const std::function<Plan(const Ranks&)>& plan_one) {
  Split best;
  std::optional<SplitCost> least;
  for (const Split split : possible_splits(job, ranks, heads, may_form_teams)) {
    // The first part has the most tokens. Its first rank decodes, and its last has the most heads.
    SplitCost cost;
    for (const int rank : std::set{0, split.shards(ranks) - 1})
      cost = std::max(cost, cost_of(plan_one({rank, ranks, split}), job.steps()));
    if (!least || cost < *least) std::tie(best, least) = std::pair(split, cost);
  }
  return best;
}

// Ranks that were given different flags still make the same exchanges here, so that the pipeline can refuse them.
Launch with_chosen_split(Launch launch, const Options& options, const Request& request, const std::stop_token& stop) {
  if (launch.world == nullptr || launch.world->everyone()->size() == 1) return launch;
  const std::shared_ptr<Group> everyone = launch.world->everyone();
  const int neighbours = launch.world->count_on_this_machine(0);
  Split split;
  if (everyone->rank() == 0 && launch.leaves_split_open())
    split = planned_split(launch, neighbours, options, request, stop);
  const int64_t teams = first_ranks_number(*everyone, split.teams);
  const int64_t sequence = first_ranks_number(*everyone, split.sequence);
  if (launch.leaves_split_open()) std::tie(launch.teams, launch.sequence_ranks) = std::pair(teams, sequence);
  return launch;
}

}  // namespace mutoscope
