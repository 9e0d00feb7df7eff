#pragma once

#include <memory>
#include <span>

#include "backends/ops.h"
#include "ranks/share.h"
#include "ranks/world.h"

namespace mutoscope {

// One rank's part in a job. The ranks form equal teams, each of which runs some of the guidance passes and shards the
// weights among its members. All hold the same activations between layers, and the same latents.
class Ranks {
 public:
  // A process on its own.
  Ranks() : Ranks(0, 1, 1) {}
  // For a plan: it exchanges nothing.
  Ranks(int rank, int count, int teams);
  // All ranks make this call together. The world and the back end must outlive the result.
  Ranks(World& world, Backend& backend, int teams);

  int rank() const { return everyone_->rank(); }
  int count() const { return everyone_->size(); }
  int teams() const { return passes_->size(); }
  int team_size() const { return team_->size(); }
  // Rank 0 decodes and writes.
  bool leads() const { return rank() == 0; }
  Group& everyone() const { return *everyone_; }
  // Rank 0's choice, for whatever must not depend on one rank's rounding.
  int64_t agree(int64_t own) const;

  Share channels(int64_t whole) const { return channel_share(whole, team_->rank(), team_->size()); }
  HeadShare heads(int64_t whole, int64_t key_heads) const {
    return head_share(whole, key_heads, team_->rank(), team_->size());
  }
  // Whether it adds what a sum over the team must hold only once.
  bool is_first_in_team() const { return team_->rank() == 0; }
  // In place, on a contiguous f32 tensor on the device.
  void sum_over_team(Ops& ops, const Tensor& x) const;

  // Group::all_to_all among the team, on the device. A team of one gets `x` itself.
  Tensor all_to_all_over_team(Ops& ops, const Tensor& x) const;

  bool runs_pass(size_t pass) const { return static_cast<int>(pass % teams()) == passes_->rank(); }
  // In place and in one exchange, on contiguous f32 tensors on the host.
  void sum_over_passes(Ops& ops, std::span<const Tensor> parts) const;

 private:
  std::shared_ptr<Group> everyone_;
  std::shared_ptr<Group> team_;
  std::shared_ptr<Group> passes_;  // those with this one's place in each team
};

}  // namespace mutoscope
