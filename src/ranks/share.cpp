#include "ranks/share.h"

#include <algorithm>
#include <numeric>

namespace mutoscope {
namespace {

Share even_share(int64_t whole, int rank, int ranks) {
  if (whole < ranks) return whole;
  const int64_t start = whole * rank / ranks;
  return {start, whole * (rank + 1) / ranks - start, whole};
}

}  // namespace

Share channel_share(int64_t whole, int rank, int ranks) {
  constexpr int64_t kLeastUnitsIfUneven = 16;
  int64_t unit = std::gcd(whole, 32);
  while (unit > 1 && whole / unit % ranks != 0 && whole / unit < kLeastUnitsIfUneven * ranks) unit /= 2;
  return even_share(whole / unit, rank, ranks).times(unit);
}

HeadShare head_share(int64_t heads, int64_t key_heads, int rank, int ranks) {
  const int64_t group = heads / key_heads;
  if (heads < ranks) return {heads, key_heads};
  if (ranks <= key_heads) {
    const Share keys = even_share(key_heads, rank, ranks);
    return {keys.times(group), keys};
  }
  const int64_t key = rank * key_heads / ranks;
  const auto first_rank_of = [&](int64_t head) { return static_cast<int>(ceil_div(head * ranks, key_heads)); };
  const Share within = even_share(group, rank - first_rank_of(key), first_rank_of(key + 1) - first_rank_of(key));
  return {{key * group + within.start, within.count, heads}, {key, 1, key_heads}};
}

Span padded_share(int64_t whole, int rank, int ranks) {
  const int64_t most = ceil_div(whole, ranks);
  const int64_t start = std::min(rank * most, whole);
  return {start, std::min(most, whole - start)};
}

}  // namespace mutoscope
