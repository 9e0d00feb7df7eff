#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/size_unit.h"
#include "engine/planner.h"
#include "mutoscope/pipeline.h"

namespace mutoscope {

// A Launch says how the program was started. All ranks must make the same calls on a pipeline.
struct Launch {
  bool leaves_split_open() const { return !teams && !sequence_ranks; }

  World* world = nullptr;  // The world must outlive the pipeline. It is null for a process on its own.
  std::optional<int64_t> planned_ranks;
  int planned_neighbours = 1;  // This many of the planned ranks share this machine's memory.
  // If only one of these two counts is set, the other is 1. If neither is, a plan chooses them.
  std::optional<int64_t> teams;
  std::optional<int64_t> sequence_ranks;
  bool may_form_teams = true;  // This limits only the plan's choice.
  // The program ends after one job, or after only planning it.
  enum class Use : uint8_t { many_jobs, one_job, one_plan };
  Use use = Use::many_jobs;
  SizeUnit size_unit;  // The memory budget was typed in this unit.
  // `model` is set if other pipelines have the same model open.
  std::shared_ptr<const ModelFolder> model;
  // If `image_bytes` is set, it replaces the budget as the memory limit for reading a job's images.
  std::optional<int64_t> image_bytes;
  // The model's files are only outlines of those that are still to be downloaded, with zeros for their weights.
  bool has_outlines = false;
  // A job may save nothing outside its output's folder, even if its work is lost as a result.
  bool stays_beside_output = false;
  // LoRAs that requests named stay registered for later jobs, as long as their files come to no more than this.
  int64_t spare_lora_bytes = 0;
  // The jobs use a rewriter. Ranks can't form groups during a job that may be abandoned, so they do so at the start.
  bool has_rewriter = false;
  // The user has typed no prompt, so a job is refused unless --inputs has its embeddings.
  bool lacks_prompt = false;
  // A job that has the same prompts as the one before takes over their embeddings.
  bool reuses_prompts = false;
  // A user reads the plans, so they get an estimate of the time and any refusal. Those take a second or two.
  bool answers_user = false;
  // This many steps lie between previews. By default they are spaced by their cost.
  std::optional<int64_t> preview_interval;
};

// A RankContext holds one rank's device, its share of the machine, and its links to the other ranks.
class RankContext {
 public:
  // `usual_type` is passed to `create_ops`, where it is the type that "auto" stands for.
  RankContext(const Options& options, Launch launch, std::optional<DType> usual_type = {});

  Ops& ops() { return ops_; }
  const Ops& ops() const { return ops_; }
  const Ranks& ranks() const { return ranks_; }
  World& world() { return launch_.world != nullptr ? *launch_.world : alone_; }
  // This many ranks run, or are planned for.
  int count() const { return static_cast<int>(launch_.planned_ranks.value_or(ranks_.count())); }
  bool is_alone() const { return count() == 1 && split_.teams == 1 && split_.sequence == 1; }
  // Plans and checks are for this split, which is the launch's until `plan_for` changes it.
  Split split() const { return split_; }
  void plan_for(Split split) { split_ = split; }
  // The result is this rank's share of the free memory.
  int64_t free_bytes() const { return ops_.backend().available_bytes() / neighbours_; }
  // The budget is `chosen`, or else the free memory and what the pipeline holds of it: weights, LoRAs and its
  // tokenizer.
  Planner::Budget budget(std::optional<int64_t> chosen, int64_t weights, int64_t loras, int64_t tokenizer) const;

  // The check refuses a split over ranks that doesn't suit the network's head count or the number of guidance passes.
  void check_split(const AnyNetwork& network, int64_t passes, bool splits_sequence = false) const;
  // `check_memory` refuses a plan that doesn't fit. `ways_to_shrink` may be empty. `replan` is for a job whose needs
  // depend on its budget.
  using Replanner = std::function<Plan(const Ranks& rank, int64_t budget)>;
  void check_memory(const Plan& plan, const Message& ways_to_shrink, const Replanner& replan = {}) const;
  // The check throws unless every rank has the same `description` and the same weights for `network`. The description
  // is a comma-separated list of items.
  void check_same_job(const std::string& description, const AnyNetwork& network) const;
  // The leading rank plans for every rank of the launch, or for `planned_ranks` ranks if that is set.
  Plan plan_all(const std::function<Plan(const Ranks&)>& plan_one) const;

 private:
  Ops open_device(const Options& options, std::optional<DType> usual_type);
  Ranks join();
  int64_t budget_that_works(const Plan& refused, const Replanner& replan) const;

  Launch launch_;
  Split split_;
  bool has_budget_;
  World alone_;
  Ops ops_;
  int machine_ranks_;  // This many ranks share the host's memory, including this one.
  int neighbours_;     // This many share the device's.
  Ranks ranks_;
};

// The result lists the operations that have run since the last call.
std::vector<Report::Operation> operations_of(Ops& ops);

}  // namespace mutoscope
