#pragma once

#include "families/magi/settings.h"
#include "layers/kv_cache.h"
#include "ranks/ranks.h"

namespace mutoscope::magi {

// An entry is one chunk's part in a forward.
struct Entry {
  int64_t chunk;
  int64_t step;   // A finished chunk, which only stores its keys and values, has the step count here.
  bool prompted;  // An unprompted chunk gets the null text.
  bool conditional;
  std::optional<KvCache::Access> access;  // `access` is empty if the chunk sees only itself.
  double weight = 0;                      // The entry has this weight in the chunk's velocity.
};

// A pass lists the entries of one forward, oldest first.
using Pass = std::vector<Entry>;

// Passes says which forwards each round needs, and where their chunks lie in the cache. It runs none of them.
class Passes {
 public:
  // `one_by_one` says that the entries of a pass will run as separate forwards.
  Passes(const Settings& settings, bool one_by_one, const Ranks& ranks);

  KvCache::Size cache_size() const;
  // By `stage`, this many chunks' worth of slots have been evicted or compressed away.
  int64_t dropped_by(int64_t stage) const;

  Pass for_prefix(int64_t chunk) const;
  // This pass stores the keys and values of a chunk that has finished in `stage`.
  Pass for_finished(int64_t chunk, int64_t stage) const;
  // The result has only the passes that this rank runs.
  std::vector<Pass> for_round(int64_t round) const;

 private:
  // `range` is the number of chunks that `chunk` sees, or empty for all.
  KvCache::Access access_of(int64_t chunk, std::optional<int64_t> range, int64_t stage) const;
  Pass window_of(int64_t round, bool prompted) const;

  const Settings& settings_;
  const ChunkSchedule& schedule_;
  std::optional<int64_t> reach_;
  bool one_by_one_;
  const Ranks& ranks_;
};

}  // namespace mutoscope::magi
