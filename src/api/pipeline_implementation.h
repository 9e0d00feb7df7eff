#pragma once

#include <set>

#include "api/job_loras.h"
#include "engine/media.h"
#include "engine/rank_context.h"
#include "mutoscope/pipeline.h"
#include "output/rescue.h"
#include "output/run_state.h"
#include "rewriter/rewriter.h"
#include "settings/record.h"

namespace mutoscope {

ProgressSink progress_to(const Observer& observer, const char* stage, int64_t total = 1);

class Pipeline::Implementation {
 public:
  Implementation(const Options& options, const Launch& launch);

  Report plan(const Request& typed, const Observer& observer);
  void check(const Request& typed, const Observer& observer);
  Report generate(const Request& typed, const Observer& observer);
  Report decode(const std::string& path, const Request& request, const Observer& observer);

  PipelineLoras& loras() { return loras_; }
  bool is_running() const { return running_; }

 private:
  struct Prepared {
    Report report;
    OutputDescription output;
  };

  // The methods in job_reading.cpp read a request, and give its job.

  // The result is ready for its family: its networks are on disk and its LoRAs are in use.
  Request take_in(const Request& typed, const Observer& observer);
  // A user who names a VAE may know better, so only the family is checked then.
  SavedLatents read_saved(const std::string& path, const LatentSpace& space, const Request& request) const;
  std::optional<SavedVideo> latents_to_extend(const Request& request, const Observer& observer) const;
  void start_reading_media(bool only_to_plan, const Observer& observer);
  JobContext context_for(const Request& request, bool only_to_plan, std::span<const LabelledLora> loras,
                         const Observer& observer);
  std::unique_ptr<Job> read_job(Request request, bool only_to_plan, const Observer& observer);
  void settle_split(const Job& job, bool chooses);
  void check_job(const Request& request, const Observer& observer);
  static void note_assumed_length(const Job& job, const Observer& observer);
  std::unique_ptr<Job> with_predicted_length(std::unique_ptr<Job> first, Request request, RunState& state,
                                             const Observer& observer);
  Rewritten run_rewriter(const Request& request, const RewriteMode& mode, const Observer& observer) const;
  Plan plan_rewriter(const Request& request, const Observer& observer) const;
  Request rewritten(Request request, RunState& state, const Observer& observer);

  // The methods in job_planning.cpp plan a job, and check that it can be done.

  // These two finish a plan for the user.
  std::optional<Report::Seconds> estimate_for(const Plan& plan, const Observer& observer);
  std::optional<Message> refusal_of(const Job& job, const Plan& plan);
  // `prepare` plans the job, and makes the checks that need the plan.
  Prepared prepare(const Job& job, Decoding* decoding, const Observer& observer);
  std::unique_ptr<Decoding> decoding_for(const Job& job, const Ranks& rank) const;
  // `job` or `decoding` may be null. A `budget` takes the place of the pipeline's `max_memory`.
  Plan plan_for(const Ranks& rank, const Job* job, Decoding* decoding, std::optional<int64_t> budget = {});
  Report report_of(const Request& settings, const Plan& plan, const Decoding* decoding) const;
  Report report_of(const Job& job, const Plan& plan, const Decoding* decoding) const;
  // Only rank 0 writes.
  OutputDescription output_for(const Request& request, Latents latents, const VideoFormat& video) const;
  void check_memory(const Plan& plan, const Message& ways_to_shrink, const RankContext::Replanner& replan) const;
  void check_feasible(const Plan& plan, const OutputDescription& output, std::vector<std::string> inputs,
                      const Observer& observer) const;

  // The methods in job_running.cpp run a job.

  Report read_and_run(Request request, const File& inputs, RunState& state, const Observer& observer);
  Report run(Job& job, const File& inputs, RunState& state, const Observer& given);
  void encode_prompts(Job& job, const Observer& observer);
  static void announce(const Report& report, const Observer& observer);
  ModelStamp stamp() const;
  Rescue rescue_for(const OutputDescription& output) const;
  // If `alone` is true, loading a network unloads the others, unless the job keeps its weights.
  Hooks hooks_for(const Observer& observer, const ProgressSink& progress, Report& report, bool alone = true);
  void load(AnyNetwork& network, const Observer& observer, Report& report);
  void pass_on_notes(const Observer& observer) const;
  Report finish(Report report, const Observer& observer);

  // The methods in job_decoding.cpp turn latents into the output.

  void write_output(const Decoding* decoding, const OutputDescription& output, const Observer& observer,
                    Report& report);
  void write_video(const Decoding& decoding, const OutputDescription& output, const Observer& observer, Report& report);

  Options options_;
  Launch launch_;
  std::shared_ptr<const ModelFolder> own_model_;
  const ModelFolder& model_ = *own_model_;
  std::unique_ptr<Recipe> recipe_ = model_.family().recipe(model_);
  RankContext context_;
  std::shared_ptr<RankContext> rewriter_context_;
  Ops& ops_ = context_.ops();
  const Ranks& ranks_ = context_.ranks();
  Networks networks_{model_, ops_, ranks_};
  PipelineLoras loras_{model_, *recipe_, networks_, options_, launch_};
  Bindings& bindings_ = loras_.bindings();
  // These members belong to the current job.
  Identity identity_;
  JobWork work_;  // This is rank 0's.
  MediaReader media_{0, true, {}};
  std::set<std::string> planned_parts_;
  TileSides tile_sides_;
  TileSides pinned_sides_;  // A resumed job keeps its tiles, if they fit.
  bool running_ = false;
  bool keeps_weights_ = false;  // This applies to the current job.
  int64_t spare_bytes_ = 0;     // This much memory is spare while the current job denoises.
};

}  // namespace mutoscope
