#pragma once

#include <memory>
#include <vector>

#include "adapters/match.h"
#include "weights/weights.h"

namespace mutoscope {

// Binds LoRAs to one network's weights. It goes by their declared pieces, and knows no model.
class AdapterBank {
 public:
  // A quantised weight always takes a side branch, so that nothing is rounded away. Whatever the mode, a weight that a
  // side branch can't serve (a bias, or one with a DoRA) is rebuilt.
  enum class Mode : uint8_t { fused, side_branch };

  // A LoRA, made ready for this network.
  struct Entry;
  struct Bound {
    std::shared_ptr<const Entry> entry;
    float strength;

    bool operator==(const Bound&) const = default;
  };

  // The memory that a LoRA takes while it is bound and its network runs, beyond a copy of its file.
  struct Cost {
    int64_t resident = 0;  // its side branches
    int64_t passing = 0;   // while a quantised weight is rebuilt for one matmul
  };

  AdapterBank(WeightSet& weights, Mode mode);

  // Does all the checking. It changes no weight, and reads no factor.
  std::shared_ptr<const Entry> prepare(const AdapterFile& adapter, Match match) const;
  // Makes these the bound LoRAs, in this order, and says whether that is a change. A fused weight is always rebuilt
  // from the checkpoint, so unbinding restores its exact bits. If this throws, what was bound before still is.
  bool bind(std::vector<Bound> bound);
  // Frees the side branches, which come back when the network next runs.
  void rest();
  // `is_copied` says whether the back end has the LoRA's whole file in its memory.
  Cost cost_of(const Entry& entry, bool is_copied) const;

 private:
  // Returns the weights that were loaded and must be again.
  std::vector<Weight*> attach(const std::vector<Bound>& bound);

  WeightSet& weights_;
  Mode mode_;
  std::vector<Bound> bound_;
  std::vector<std::vector<Bound>> fused_;  // for each weight
};

}  // namespace mutoscope
