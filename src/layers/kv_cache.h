#pragma once

#include <vector>

#include "backends/ops.h"
#include "weights/layout.h"

namespace mutoscope {

// Each is [tokens, heads, dim].
struct KeysAndValues {
  Tensor keys;
  Tensor values;
};

// The keys and values of a video's recent chunks, for every layer. They lie in one row of slots, so what a chunk
// attends to is a range of it, and needs no mask.
class KvCache {
 public:
  struct Size {
    int64_t layers;
    int64_t heads;
    int64_t dim;
    int64_t slots;
    // Only this many of the first slots outlive a layer's turn. All layers share the memory of the rest.
    int64_t lasting;
  };

  // One chunk's use of the cache.
  struct Access {
    int64_t slot;  // of its first token
    Span seen;     // with its own
  };

  KvCache(Ops& ops, const Size& size);

  // Stores a chunk's keys and values, and gives views of all that it sees. A layer takes its chunks oldest first.
  KeysAndValues exchange(int64_t layer, const Access& access, const KeysAndValues& chunk);
  // Moves the lasting slots that follow `gap`, up to `end`, down over it.
  void drop(Span gap, int64_t end);

  int64_t layers() const { return std::ssize(lasting_); }
  // Views of a layer's lasting slots.
  KeysAndValues at(int64_t layer, Span slots) const { return part_of(lasting_[layer], slots); }

 private:
  static KeysAndValues part_of(const Tensor& row, Span slots);

  Ops& ops_;
  std::vector<Tensor> lasting_;  // [slots, 2, heads, dim] for each layer
  Tensor shared_;                // all slots of the layer whose turn it is, unless all last
};

}  // namespace mutoscope
