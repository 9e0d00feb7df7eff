#pragma once

#include "families/magi/settings.h"
#include "layers/kv_cache.h"
#include "ranks/ranks.h"

namespace mutoscope::magi {

// One chunk's part in a forward.
struct Entry {
  int64_t chunk;
  int64_t step;   // the number of steps, for a finished chunk that only leaves its keys and values
  bool prompted;  // or else it gets the null text
  bool conditional;
  std::optional<KvCache::Access> access;  // absent if it sees only itself
  double weight = 0;                      // in the chunk's velocity
};

// The entries of one forward, oldest first.
using Pass = std::vector<Entry>;

// Says which forwards each round needs, and where in the cache their chunks lie. It computes nothing.
class Passes {
 public:
  // `one_by_one` says that the entries of a pass will run as separate forwards.
  Passes(const Settings& settings, bool one_by_one, const Ranks& ranks);

  KvCache::Size cache_size() const;
  // How many chunks' worth of slots have been evicted or compressed away by this stage.
  int64_t dropped_by(int64_t stage) const;

  Pass for_prefix(int64_t chunk) const;
  // Those that this rank runs.
  std::vector<Pass> for_round(int64_t round) const;

 private:
  // `range` is how many chunks it sees, or nothing for all.
  KvCache::Access access_of(int64_t chunk, std::optional<int64_t> range, int64_t stage) const;
  Pass window_of(int64_t round, bool prompted) const;

  const Settings& settings_;
  const ChunkSchedule& schedule_;
  std::optional<int64_t> reach_;
  bool one_by_one_;
  const Ranks& ranks_;
};

}  // namespace mutoscope::magi
