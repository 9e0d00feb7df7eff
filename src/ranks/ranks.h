#pragma once

#include <memory>
#include <span>

#include "backends/ops.h"
#include "ranks/share.h"
#include "ranks/world.h"

namespace mutoscope {

// A Split divides the ranks in three ways. Each team runs some of the guidance passes. A team's `sequence` parts each
// take some of the tokens. The ranks of a part each hold a shard of the weights, which is the tensor split.
struct Split {
  int shards(int ranks) const { return ranks / (teams * sequence); }

  int teams = 1;
  int sequence = 1;
};

// Ranks is one rank's place in a job, which is (team * sequence + part) * shards + shard. All ranks hold the same
// latents, and those of one part hold the same activations between layers.
class Ranks {
 public:
  // A process on its own.
  Ranks() : Ranks(0, 1, {}) {}
  // For a plan: it exchanges nothing.
  Ranks(int rank, int count, Split split);
  // All ranks make this call together. The world and the back end must outlive the result.
  Ranks(World& world, Backend& backend, Split split);

  int rank() const { return everyone_->rank(); }
  int count() const { return everyone_->size(); }
  Split split() const { return {teams(), sequence_->size()}; }
  int teams() const { return passes_->size(); }
  int shards() const { return shards_->size(); }
  // Rank 0 decodes and writes.
  bool leads() const { return rank() == 0; }
  Group& everyone() const { return *everyone_; }
  // Rank 0's choice, for whatever must not depend on one rank's rounding.
  int64_t agree(int64_t own) const { return first_ranks_number(*everyone_, own); }

  Share channels(int64_t whole) const { return channel_share(whole, shards_->rank(), shards()); }
  HeadShare heads(int64_t whole, int64_t key_heads) const {
    return head_share(whole, key_heads, shards_->rank(), shards());
  }
  // The first shard adds what a sum over the shards must hold only once.
  bool is_first_shard() const { return shards_->rank() == 0; }
  // In place, on a contiguous f32 tensor on the device.
  void sum_over_shards(Ops& ops, const Tensor& x) const;

  // This rank takes these of a sequence's tokens, or of its shard's heads while the tokens attend to each other.
  Span sequence_share(int64_t whole) const { return padded_share(whole, sequence_->rank(), sequence_->size()); }
  // This is Group::all_to_all among the sequence ranks, on the device. A single rank gets `x` itself.
  Tensor all_to_all_over_sequence(Ops& ops, const Tensor& x) const;

  bool runs_pass(size_t pass) const { return static_cast<int>(pass % teams()) == passes_->rank(); }
  // In place and in one exchange, on contiguous f32 tensors on the host.
  void sum_over_passes(Ops& ops, std::span<const Tensor> parts) const;

 private:
  std::shared_ptr<Group> everyone_;
  // Each of these groups has the ranks that differ from this one only in their shard, their part or their team.
  std::shared_ptr<Group> shards_;
  std::shared_ptr<Group> sequence_;
  std::shared_ptr<Group> passes_;
};

}  // namespace mutoscope
