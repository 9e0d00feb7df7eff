#pragma once

#include <exception>
#include <optional>

#include "output/state_file.h"
#include "ranks/ranks.h"

namespace mutoscope {

// A RunState is what a run keeps beside its output so that it can be resumed. Only rank 0 touches the disk, and all
// ranks have the same header.
class RunState {
 public:
  // All ranks make this call together. `own` describes the job, and matters only on rank 0. If an earlier run of the
  // same job has left a state, this one takes it over.
  RunState(const Request& request, StateHeader own, const Ranks& ranks, NoteSink note, const std::stop_token& stop);

  // A run without an output has no state.
  bool is_on() const { return is_on_; }
  // The result is true if the run has taken over a state, even one with no finished step.
  bool resumes() const { return resumes_; }
  StateHeader& header() { return header_; }
  // If the run resumes, the earlier one ran on this machine.
  const Machine& earlier_machine() const { return earlier_machine_; }
  // Rank 0 has the tensors of a state that it resumes, until it clears them.
  std::map<std::string, StoredTensor>& stored() { return stored_; }
  const std::string& path() const { return file_.path(); }

  // `begin` writes the header, unless the state has finished steps. A job calls it once it has been checked.
  void begin();
  // All ranks call `settle` together, once the job is planned. `resolved` has its settings with the model's defaults.
  void settle(Facts resolved, const TileSides& tiles, int64_t steps);
  // The result is true if a later run has put another video where this run means to put its own, with this record.
  bool would_replace_later_output(const std::string& record, const std::stop_token& stop) const;

  // `write` replaces the state. A failure is only a note, and the result is then false.
  bool write(const StateHeader& header, const std::vector<TensorEntry>& entries,
             const std::function<void(const StateFile::Sink&)>& fill);
  void note_failure(const std::string& cause);
  // The state is removed, and no other is written.
  void end();
  // The video is whole, so the state goes, and so do any that earlier runs of this job have left.
  void finish();
  // A state that is worth resuming stays, and the error then says how to resume. Call this in a catch block.
  [[noreturn]] void rethrow();

 private:
  void note_resuming(const TileSides& tiles) const;
  Message with_advice(const Error& error) const;

  std::string output_;
  bool must_resume_;
  const Ranks& ranks_;
  NoteSink note_;
  StateHeader header_;
  StateFile file_;
  Machine earlier_machine_;
  std::map<std::string, StoredTensor> stored_;
  int64_t steps_ = 0;
  bool is_on_ = false;
  bool resumes_ = false;
  bool has_noted_failure_ = false;
};

}  // namespace mutoscope
