#pragma once

#include <cstdint>

#include "core/tensor.h"

namespace mutoscope {

// The run of some heads or channels that one rank holds.
struct Share {
  // A plain count is all of them.
  Share(int64_t all) : start(0), count(all), whole(all) {}  // NOLINT(*-explicit-*)
  Share(int64_t start, int64_t count, int64_t whole) : start(start), count(count), whole(whole) {}

  bool is_whole() const { return count == whole; }
  int64_t stop() const { return start + count; }
  // The same, counted in parts of which each head has this many.
  Share times(int64_t parts) const { return {start * parts, count * parts, whole * parts}; }

  int64_t start;
  int64_t count;
  int64_t whole;
};

// Of an attention whose consecutive query heads share a key head. All of a rank's key heads have equally many.
struct HeadShare {
  int64_t group() const { return queries.count / keys.count; }

  Share queries;
  Share keys;
};

// Nearly even, but cut at round numbers where that costs little, since matmuls run fastest on those. What is too small
// to go round is held whole by every rank.
Share channel_share(int64_t whole, int rank, int ranks);
// With more ranks than key heads, neighbours hold the same one and share out its queries.
HeadShare head_share(int64_t heads, int64_t key_heads, int rank, int ranks);
// Ranks take ceil(whole / ranks) each until nothing is left, so the last may have less or nothing.
Span padded_share(int64_t whole, int rank, int ranks);

}  // namespace mutoscope
