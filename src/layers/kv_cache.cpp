#include "layers/kv_cache.h"

#include <algorithm>

namespace mutoscope {

KvCache::KvCache(Ops& ops, const Size& size) : ops_(ops) {
  const auto row = [&](int64_t slots) { return ops.empty({slots, 2, size.heads, size.dim}, ops.type()); };
  for (int64_t layer = 0; layer < size.layers; ++layer) lasting_.push_back(row(size.lasting));
  if (size.lasting < size.slots) shared_ = row(size.slots);
}

KeysAndValues KvCache::exchange(int64_t layer, const Access& access, const KeysAndValues& chunk) {
  const Tensor& lasting = lasting_[layer];
  const Span own{access.slot, chunk.keys.size(0)};
  const KeysAndValues place = part_of(own.start < lasting.size(0) ? lasting : shared_, own);
  ops_.copy(chunk.keys, place.keys);
  ops_.copy(chunk.values, place.values);

  const auto [first, count] = access.seen;
  if (first + count <= lasting.size(0)) return part_of(lasting, access.seen);
  if (first < lasting.size(0))
    ops_.copy(lasting.slice(0, first, lasting.size(0)), shared_.slice(0, first, lasting.size(0)));
  return part_of(shared_, access.seen);
}

void KvCache::drop(Span gap, int64_t end) {
  for (const Tensor& row : lasting_) {
    // In pieces no longer than the gap, so that no copy overlaps itself.
    for (int64_t from = gap.start + gap.count; gap.count > 0 && from < end; from += gap.count) {
      const int64_t stop = std::min(from + gap.count, end);
      ops_.copy(row.slice(0, from, stop), row.slice(0, from - gap.count, stop - gap.count));
    }
  }
}

KeysAndValues KvCache::part_of(const Tensor& row, Span slots) {
  const Tensor part = row.slice(0, slots.start, slots.start + slots.count);
  return {part.select(1, 0), part.select(1, 1)};
}

}  // namespace mutoscope
