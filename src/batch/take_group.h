#pragma once

#include <map>
#include <optional>
#include <span>

#include "api/one_job.h"
#include "model_files/downloads.h"
#include "mutoscope/batch.h"

namespace mutoscope {

// A TakeGroup holds the takes of a batch that have the same Options, and so share a download and a pipeline. All ranks
// make the same calls on it.
class TakeGroup {
 public:
  // `job` has the takes' options, and a world. The takes must outlive the group.
  TakeGroup(OneJob job, std::span<TakeResult> takes, std::stop_token stop);

  std::span<TakeResult> takes() const { return takes_; }

  // `check` downloads what the takes need, and gives an error to each that would be refused. If the job is only to be
  // planned, the others get their reports. No weights are loaded.
  void check(const NoteSink& note);
  // The result is the take's setup, with paths in place of the names that were downloaded.
  Setup local_setup(const TakeResult& take) const { return {job_.options, local_request(take)}; }
  // The take gets its report or its error. The weights stay until `close`.
  void make(TakeResult& take, const Observer& observer);
  void close() { pipeline_.reset(); }

 private:
  World& world() const { return *job_.launch.world; }
  bool is_alone() const { return world().everyone()->size() == 1; }
  std::vector<TakeResult*> pending() const;
  void fail_all(const Message& error);

  void download();
  void check_outlines();
  void check_each(const NoteSink& note);
  Request local_request(const TakeResult& take) const;
  // The pipeline is opened anew only if the launch splits the ranks in another way.
  Pipeline& pipeline_for(const Launch& launch);

  OneJob job_;
  std::span<TakeResult> takes_;
  std::stop_token stop_;
  Downloads downloads_;
  // Takes that name the same networks share a request, in which the downloads put their paths.
  std::map<std::string, Request> networks_;
  std::map<int64_t, Launch> launches_;  // The keys are the takes' numbers.
  std::optional<Pipeline> pipeline_;
  Launch opened_for_;
};

}  // namespace mutoscope
