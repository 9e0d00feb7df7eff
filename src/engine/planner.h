#pragma once

#include <map>
#include <optional>
#include <string>

#include "backends/planning.h"
#include "engine/networks.h"
#include "mutoscope/pipeline.h"

namespace mutoscope {

// This allowance covers the program, its libraries and the back end's scratch tiles.
constexpr int64_t kProgramBytes = 96'000'000;

struct Work {
  double flops = 0;
  double traffic = 0;  // This many bytes are sent to other ranks.
  Workload tasks;
  double turn_bytes = 0;  // The blocks that have run hold this many bytes, counted anew for each turn.

  Work operator+(const Work& other) const { return Work(*this) += other; }
  Work operator*(double times) const;
  Work& operator+=(const Work& other);
};

// JobWork has a job's work in the stages of Report::Seconds.
struct JobWork {
  struct Steps {
    int64_t count;
    Workload each;
  };

  Workload load;
  Workload text;
  Workload denoise;
  Workload decode;
  Workload fetch;            // Streamed blocks return to a GPU beside the denoising.
  std::vector<Steps> steps;  // These are one window's steps, in order, if the denoising loop takes them.
};

// Each run of a VAE has the longest side of its tiles here, since tiles change the rounding.
using TileSides = std::map<std::string, int64_t>;

// The Planner works out what a job needs by running the job's real networks on a back end that only counts. It also
// checks every tensor that the job would load.
class Planner {
 public:
  struct Budget {
    int64_t available;
    int64_t held;  // LoRAs hold this much of `available`.
    // The user chose the budget. Otherwise it is the free memory, some of which is best left to the system.
    bool chosen;
    bool may_stream = true;
    int64_t host_held = 0;       // The tokenizer holds this much of the host's memory.
    int64_t host_available = 0;  // This counts only if `available` is a GPU's.
  };

  // A Usage measures one network's run, and is not yet part of the plan.
  struct Usage {
    Plan::Network network;
    int64_t loaded_bytes;
    int64_t touched_bytes;  // The peak has room for a file's pages too, and this does not.
    Workload loading;
    Workload running;
    Workload fetching;
  };

  // The plan uses the model, back end and type of `target`. `ranks` is one rank of the same launch or of another.
  Planner(const Networks& target, const Ranks& ranks, const Budget& budget);

  Networks& networks() { return networks_; }
  static void ignore(double /*done*/) {}
  // The result is the work done since the last call.
  Work take_work();

  // `measure` ends a network's run, and streams as many of its blocks as the budget requires. `host_bytes` is held
  // on the host throughout the run, and `interlude_bytes` on the device while the network is idle.
  Usage measure(AnyNetwork& network, const Work& work, int64_t host_bytes, int64_t interlude_bytes = 0);
  bool fits(const Usage& usage) const { return usage.network.peak_bytes <= target_bytes(); }
  void add(const Usage& usage);
  void record(AnyNetwork& network, const Work& work, int64_t host_bytes) { add(measure(network, work, host_bytes)); }
  // The network that was added last stays in memory, with its work, beside all that follow.
  void hold_last();
  // The job holds this much of the host's memory at some time, with no network.
  void add_host_work(const std::string& name, int64_t bytes);
  void add_steps(int64_t count, const Work& each) { work_.steps.push_back({count, each.tasks}); }
  // The networks that `add_networks` adds decode the output, which has this many pixels.
  void add_decoding(double pixels, const std::function<void()>& add_networks);

  const JobWork& work() const { return work_; }
  // A codec takes its pinned side, if it has one, and notes the side that it has taken.
  void pin(TileSides sides) { pinned_sides_ = std::move(sides); }
  std::optional<int64_t> pinned_side(const std::string& codec) const;
  void note_side(const std::string& codec, int64_t side) { tile_sides_[numbered(codec)] = side; }
  const TileSides& tile_sides() const { return tile_sides_; }

  const Plan& plan() const { return plan_; }
  // This much memory is left if no network is ever released. The result may be negative.
  int64_t spare_bytes() const { return budget_.available - peak_without_weights_ - kept_weight_bytes_; }
  // This much is left while a transformer runs, if the other networks have been released. It may be negative too.
  int64_t spare_bytes_beside_transformer() const;

 private:
  PlanningBackend& backend() const { return dynamic_cast<PlanningBackend&>(ops_.backend()); }
  bool is_on_gpu() const { return ops_.backend().place() == Place::device; }
  // One network can have `room_bytes`, and aims for `target_bytes` once its work must be split.
  int64_t room_bytes() const;
  int64_t target_bytes() const;
  // A job may run one codec on several clips of one shape.
  std::string numbered(std::string codec) const;

  void add_work(const Usage& usage);

  const Networks& target_;
  Budget budget_;
  Ops ops_;
  Networks networks_;
  Plan plan_;
  TileSides pinned_sides_;
  TileSides tile_sides_;
  JobWork work_;
  bool is_decoding_ = false;
  int64_t touched_bytes_ = 0;
  int64_t peak_without_weights_ = 0;
  int64_t kept_weight_bytes_ = 0;
};

inline bool is_transformer(const Plan::Network& network) { return network.name.starts_with("transformer"); }

int64_t f32_bytes(const Shape& shape);
// A video's latents, [channels, frames, height, width], take this much memory. A longer video's wait on disk.
int64_t resident_bytes(Shape latents);

}  // namespace mutoscope
