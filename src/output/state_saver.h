#pragma once

#include <optional>

#include "engine/snapshot.h"
#include "output/run_state.h"
#include "platform/machine.h"

namespace mutoscope {

// A StateSaver samples a job, from its saved state if it has one. The latents of finished chunks and windows go to the
// journal, once. All else goes to the state every so often, and when the job stops.
class StateSaver final : public Snapshots {
 public:
  // All arguments must outlive this object. The report's counts of reused steps are saved and restored too.
  StateSaver(RunState& state, const OutputDescription& output, Report& report, Ops& ops, const Ranks& ranks);

  Journal& journal() { return journal_; }
  bool is_sampled() const { return is_sampled_; }
  // The result is that of Job::denoise.
  Latents sample(const Job& job, Networks& networks, Hooks hooks);
  // The result counts the steps of earlier runs too. It is nullopt if attention is dense.
  std::optional<Report::Attention> attention();
  // From now on a resumed run only decodes the output's latents.
  void save_sampled();
  // The output is whole, so the state and the journal are removed.
  void finish();
  // This counts the states that were saved between steps, and their time.
  const Report::Operation& cost() const { return cost_; }

  void reach(Snapshot snapshot) override;
  void forget_kv_cache() override;
  const Snapshot* saved() const override { return saved_ ? &*saved_ : nullptr; }
  Tensor recall_chunk(const Shape& shape) override;
  void recall_windows(const Latents& all) override;
  bool restore_kv_cache(std::span<const Tensor> views) override;
  void arrive() override;

 private:
  struct Reached {
    Snapshot snapshot;
    Journal::Mark finished;
    bool is_in_journal;  // The journal has all the latents that were finished by then.
  };

  Snapshot read_snapshot() const;
  Latents sampled_latents();
  Reached with_counts(Snapshot snapshot) const;
  bool is_due(const Snapshot& snapshot) const;
  // `spare_bytes` of the disk stay free.
  void save(const Reached& reached, bool is_sampled, int64_t spare_bytes);
  void save_after_stop();
  int64_t bytes_of_output() const;

  RunState& state_;
  const OutputDescription& output_;
  Report& report_;
  Ops& ops_;
  const Ranks& ranks_;
  Journal journal_;
  bool is_sampled_;
  std::optional<Snapshot> saved_;
  std::optional<Reached> unsaved_;  // This is the latest snapshot, unless it is on the disk.
  int64_t steps_done_;
  int64_t finished_frames_ = 0;  // The job has emitted this many latent frames, or finished them in windows.
  SparseTally attention_;        // This sums all ranks' tallies.
  Stopwatch since_saving_;
  double seconds_to_save_ = 0;
  Report::Operation cost_{"save_state"};
};

}  // namespace mutoscope
