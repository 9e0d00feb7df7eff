#include "engine/rank_context.h"

#include <algorithm>

#include "backends/gpu.h"
#include "backends/select.h"
#include "formats/integrity.h"
#include "platform/machine.h"
#include "settings/checks.h"
#include "settings/message.h"

namespace mutoscope {
namespace {

constexpr int64_t kMostRanks = 1024;

void check_host_memory(const Plan& plan, const Message& ways_to_shrink, const SizeUnit& unit) {
  if (plan.host_peak_bytes <= plan.host_available_bytes) return;
  throw InputError(message("beside the GPU's memory, this job needs ", unit.shown(plan.host_peak_bytes),
                           " of the machine's, which has free only ", unit.shown(plan.host_available_bytes),
                           ". Close other programs", ways_to_shrink.text().empty() ? "" : ", or ", ways_to_shrink));
}

std::string counted(int64_t count, std::string_view thing) {
  const char* plural = thing.ends_with('s') ? "es" : "s";
  return concat(count, " ", thing, count == 1 ? "" : plural);
}

// The result reads like "1, 2 or 4".
std::string divisors_of(int64_t count, int64_t smallest, int64_t largest) {
  std::string list;
  for (int64_t divisor = smallest; divisor <= largest; ++divisor) {
    if (count % divisor == 0) list += concat(list.empty() ? "" : ", ", divisor);
  }
  const size_t last = list.rfind(',');
  return last == std::string::npos ? list : list.replace(last, 1, " or");
}

Split split_of(const Launch& launch) {
  const auto count_of = [](const char* flag, std::optional<int64_t> count) {
    return static_cast<int>(within<int64_t>(flag, count.value_or(1), 1, kMostRanks));
  };
  return {count_of("--guidance-ranks", launch.teams), count_of("--sequence-ranks", launch.sequence_ranks)};
}

void check_same(Group& everyone, const std::string& own, std::string_view remedy) {
  const std::string first = first_ranks_text(everyone, own);
  if (first != own) {
    // The message quotes the whole item that differs.
    const size_t start =
        own.rfind(',', std::max<int64_t>(std::ranges::mismatch(own, first).in1 - own.begin() - 1, 0)) + 1;
    const auto item_of = [start](const std::string& all) {
      return quote(all.substr(start, all.find(',', start + 1) - start));
    };
    throw InputError(concat("it has ", item_of(own), " where rank 0 has ", item_of(first), ". ", remedy));
  }
  wait_for_all(everyone);
}

}  // namespace

RankContext::RankContext(const Options& options, Launch launch, std::optional<DType> usual_type)
    : launch_(std::move(launch)),
      split_(split_of(launch_)),
      has_budget_(options.max_memory.has_value()),
      ops_(open_device(options, usual_type)),
      machine_ranks_(world().count_on_this_machine(0) * launch_.planned_neighbours),
      neighbours_(ops_.backend().place() == Place::host ? machine_ranks_ : 1),
      ranks_(join()) {}

// Ranks that the launcher has not bound to cores of their own divide their cores among themselves.
Ops RankContext::open_device(const Options& options, std::optional<DType> usual_type) {
  if (options.max_memory && *options.max_memory <= 0) throw InputError("--max-memory must be positive");
  const std::shared_ptr<Group> everyone = world().everyone();
  const int share = std::max(usable_cores() / world().count_on_this_machine(first_usable_cpu()), 1);
  // Given a GPU's memory, a plan needs no GPU.
  const bool imagines_gpu = launch_.use == Launch::Use::one_plan && options.backend == "cuda" && options.max_memory;
  const int threads = options.threads == 0 ? share : options.threads;
  Ops ops =
      create_ops(imagines_gpu ? create_absent_gpu() : create_backend(options.backend, threads, world().local_rank()),
                 options.type, usual_type);
  check_same(*everyone, concat("the ", ops.backend().name(), " back end"), "Choose one with --backend");
  const int local_ranks = world().count_on_this_machine(0);
  if (everyone->size() > 1 && options.threads == 0 && usable_cores() == 1 && installed_cpus() > 2 * local_ranks)
    ops.backend().note("the launcher has bound this rank to one core. `mpirun --bind-to none` lets the ranks use all");
  return ops;
}

// An invalid split is refused later, once the job is known, so that the error can list the valid counts.
Ranks RankContext::join() {
  within<int64_t>("--ranks", launch_.planned_ranks.value_or(1), 1, kMostRanks);
  check_same(*world().everyone(), concat("--guidance-ranks ", split_.teams, ",--sequence-ranks ", split_.sequence),
             "Give all ranks the same arguments");
  const bool divides = world().everyone()->size() % (split_.teams * split_.sequence) == 0;
  return {world(), ops_.backend(), divides ? split_ : Split()};
}

Planner::Budget RankContext::budget(std::optional<int64_t> chosen, int64_t weights, int64_t loras,
                                    int64_t tokenizer) const {
  const bool on_host = ops_.backend().place() == Place::host;
  const int64_t available = chosen.value_or(free_bytes() + weights + loras + (on_host ? tokenizer : 0));
  // An integrated GPU may yet take this much of what the host has free.
  const int64_t shared =
      ops_.backend().shares_host_memory() ? std::clamp<int64_t>(available - weights - loras, 0, free_bytes()) : 0;
  return {.available = available,
          .held = loras,
          .chosen = chosen.has_value(),
          .host_held = tokenizer,
          .host_available = std::max<int64_t>(available_memory() - shared, 0) / machine_ranks_ + tokenizer};
}

void RankContext::check_split(const AnyNetwork& network, int64_t passes, bool splits_sequence) const {
  const auto [teams, sequence] = split_;
  if (teams > passes || count() % teams != 0) {
    throw InputError(concat("--guidance-ranks is ", teams, ", but must divide the ", counted(count(), "rank"),
                            " and be at most the ", counted(passes, "guidance pass"), " of a step. It can be ",
                            divisors_of(count(), 1, passes)));
  }
  if (sequence > 1 && !splits_sequence) {
    throw InputError(concat("--sequence-ranks is ", sequence,
                            ", but this model can't split its tokens over ranks. Leave the flag out"));
  }
  const int team_size = count() / teams;
  const int64_t heads = network.weights.most_heads();
  const std::string sequences = divisors_of(team_size, ceil_div(team_size, heads), team_size);
  if (team_size % sequence != 0) {
    throw InputError(concat("--sequence-ranks is ", sequence, ", but must divide the ", counted(team_size, "rank"),
                            teams > 1 ? " of a team" : "", ". It can be ", sequences));
  }
  if (split_.shards(count()) <= heads) return;
  std::string counts = concat("1 to ", heads, " ranks");
  for (int64_t other = 2; other <= passes; ++other)
    counts += concat(", or a multiple of ", other, " up to ", other * heads, " with --guidance-ranks ", other);
  if (splits_sequence) counts += ", or --sequence-ranks " + sequences;
  throw InputError(concat("the ", network.name, " has ", counted(heads, "attention head"), ", so ",
                          split_.shards(count()), " ranks can't share it. Use ", counts));
}

// With more memory, LoRAs are copied and frames are cut into fewer tiles, so a job may then need more again.
int64_t RankContext::budget_that_works(const Plan& refused, const Replanner& replan) const {
  int64_t budget = 0;
  for (int64_t needed = refused.peak_bytes; needed > budget;) {
    budget = launch_.size_unit.rounded_up(needed);
    if (!replan) break;
    if (!ranks_.leads()) {
      needed = replan(ranks_, budget).peak_bytes;
      continue;
    }
    const Plan plan = plan_all([&](const Ranks& rank) { return replan(rank, budget); });
    needed = plan.peak_bytes;
    for (const Plan& other : plan.other_ranks) needed = std::max(needed, other.peak_bytes);
  }
  return budget;
}

void RankContext::check_memory(const Plan& plan, const Message& ways_to_shrink, const Replanner& replan) const {
  const SizeUnit& unit = launch_.size_unit;
  if (plan.peak_bytes <= plan.available_bytes) return check_host_memory(plan, ways_to_shrink, unit);
  const Plan::Network& largest = *std::ranges::max_element(plan.networks, {}, &Plan::Network::peak_bytes);
  const bool on_gpu = ops_.backend().place() == Place::device;
  std::string holder = on_gpu ? "the GPU has free only " : "this machine has free only ";
  if (neighbours_ > 1) holder = concat("each of this machine's ", neighbours_, " ranks can have only ");
  Message remedies = has_budget_ ? concat("Raise --max-memory to ", unit.typed(budget_that_works(plan, replan)))
                                 : "Close other programs";
  if (!ways_to_shrink.text().empty()) remedies = message(remedies, ", or ", ways_to_shrink);
  if (ops_.type_name() == "f32") remedies = message(remedies, ", or use --type bf16");
  if (on_gpu) remedies = message(remedies, ", or use --backend cpu");
  throw InputError(message("this job needs ", unit.shown(plan.peak_bytes), " of memory for the ", largest.name,
                           ", but ", has_budget_ ? "--max-memory is " : holder, unit.shown(plan.available_bytes), " (",
                           unit.shown(plan.peak_bytes - plan.available_bytes), " too little). ", remedies));
}

void RankContext::check_same_job(const std::string& description, const AnyNetwork& network) const {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : network.weights.checkpoint().tensors) bytes += tensor.bytes();
  check_same(ranks_.everyone(),
             concat(description, ",a ", network.name, " of ", bytes, " bytes,a ", network.name,
                    " with the fingerprint ", fingerprint_of(network.weights.checkpoint())),
             "Give all ranks the same arguments and the same files");
}

Plan RankContext::plan_all(const std::function<Plan(const Ranks&)>& plan_one) const {
  Plan plan = plan_one({0, count(), split_});
  for (int rank = 1; rank < count() && ranks_.leads(); ++rank)
    plan.other_ranks.push_back(plan_one({rank, count(), split_}));
  return plan;
}

std::vector<Report::Operation> operations_of(Ops& ops) {
  std::vector<Report::Operation> operations;
  for (const auto& [name, tally] : ops.take_tallies()) {
    const char* where = tally.fallback_calls == tally.calls ? " on the CPU" : " partly on the CPU";
    operations.push_back({name + (tally.fallback_calls > 0 ? where : ""), tally.calls, tally.seconds, tally.flops});
  }
  return operations;
}

}  // namespace mutoscope
