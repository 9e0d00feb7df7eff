#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "engine/planner.h"
#include "mutoscope/pipeline.h"

namespace mutoscope {

// How a program was started. All ranks must make the same calls on a pipeline.
struct Launch {
  World* world = nullptr;  // null for a process on its own; it must outlive the pipeline
  std::optional<int64_t> planned_ranks;
  int64_t teams = 1;
  // The program ends after one job, or after only planning it.
  enum class Use : uint8_t { many_jobs, one_job, one_plan };
  Use use = Use::many_jobs;
  // The model, if other pipelines have it open too.
  std::shared_ptr<const ModelFolder> model;
  // The memory that reading a job's images may take, in place of the budget.
  std::optional<int64_t> image_bytes;
  // The model's files are only outlines of those that are still to be downloaded, with zeros for their weights.
  bool has_outlines = false;
  // Nothing of a job may be saved outside its output's folder, even if it is lost for that.
  bool stays_beside_output = false;
  // LoRAs that requests named stay registered for later jobs, as long as their files come to no more than this.
  int64_t spare_lora_bytes = 0;
  // Its jobs use a rewriter. Ranks can't form groups during a job that may be given up, so they do so at the start.
  bool has_rewriter = false;
  // The user has typed no prompt, so a job is refused unless --inputs has its embeddings.
  bool lacks_prompt = false;
};

// One rank's place in a launch: its device, its part of the machine, and the other ranks.
class RankContext {
 public:
  // `usual_type` is create_ops'.
  RankContext(const Options& options, Launch launch, std::optional<DType> usual_type = {});

  Ops& ops() { return ops_; }
  const Ops& ops() const { return ops_; }
  const Ranks& ranks() const { return ranks_; }
  World& world() { return launch_.world != nullptr ? *launch_.world : alone_; }
  bool is_alone() const { return count() == 1 && launch_.teams == 1; }
  // This rank's share of it.
  int64_t free_bytes() const { return ops_.backend().available_bytes() / neighbours_; }

  // Refuses a split that a network with this many heads, run with this many guidance passes, can't have.
  void check_split(const AnyNetwork& network, int64_t passes) const;
  // Refuses a plan that doesn't fit. `ways_to_shrink` may be empty. `replan` is for a job whose needs depend on its
  // budget.
  using Replanner = std::function<Plan(const Ranks& rank, int64_t budget)>;
  void check_memory(const Plan& plan, const Message& ways_to_shrink, const Replanner& replan = {}) const;
  // Refuses to go on unless every rank describes its job in the same items, with commas between them, and has the
  // same weights for this network.
  void check_same_job(const std::string& description, const AnyNetwork& network) const;
  // Plans for every rank of the launch, or of the one that is asked about.
  Plan plan_all(const std::function<Plan(const Ranks&)>& plan_one) const;

 private:
  int count() const { return static_cast<int>(launch_.planned_ranks.value_or(ranks_.count())); }
  Ops open_device(const Options& options, std::optional<DType> usual_type);
  Ranks join();
  int64_t budget_that_works(const Plan& refused, const Replanner& replan) const;

  Launch launch_;
  bool has_budget_;
  World alone_;
  Ops ops_;
  int neighbours_;  // the ranks that use the same memory, with this one
  Ranks ranks_;
};

// The work since the last call.
std::vector<Report::Operation> operations_of(Ops& ops);

}  // namespace mutoscope
