#include "backends/sparse/choice.h"

#include <bit>
#include <cmath>

namespace mutoscope::sparse {
namespace {

// Each entry has a competing block in its low half. In ascending order, the entries put the best score first, and break
// ties by the block. Even NaN has a place among them.
std::vector<uint64_t> sort_keys_of(std::span<const float> scores, int64_t first) {
  std::vector<uint64_t> keys(scores.size() - first);
  for (size_t i = 0; i < keys.size(); ++i) {
    const auto bits = std::bit_cast<uint32_t>(scores[first + i]);
    const uint32_t descending = bits >> 31 != 0 ? bits : bits ^ 0x7fff'ffff;
    keys[i] = uint64_t{descending} << 32 | (first + i);
  }
  return keys;
}

}  // namespace

Choice::Choice(const AttentionSite& site, int64_t query_rows, int64_t key_rows, bool regroups)
    : queries_(site.coarse_gate ? Blocks::cubes(site) : Blocks::consecutive(query_rows)),
      keys_(site.coarse_gate ? queries_ : Blocks::consecutive(key_rows)),
      has_neighbours_(!regroups) {
  std::vector<bool> is_audio;  // There is one for each token of conditioning.
  for (const Conditioning& run : site.conditioning) is_audio.insert(is_audio.end(), run.tokens, run.is_audio);
  const auto is_conditioning = [&](int32_t row) { return row < std::ssize(is_audio); };
  for (; fixed_blocks_ < queries_.count() && is_conditioning(queries_[fixed_blocks_][0]); ++fixed_blocks_) {
    const auto holds_audio = [&](int32_t row) { return is_conditioning(row) && is_audio[row]; };
    // VSA was trained with all queries of conditioning dense.
    is_dense_.push_back(site.coarse_gate || std::ranges::any_of(queries_[fixed_blocks_], holds_audio));
  }
  const int64_t tokens = std::ssize(is_audio) + element_count(site.grid);
  rows_per_token_ = query_rows / tokens;
  earlier_keys_ = key_rows - tokens;
}

int64_t Choice::kept_at(double density) const {
  const int64_t count = competing_blocks();
  return std::min<int64_t>(std::max<int64_t>(std::llrint(density * static_cast<double>(count)), 1), count);
}

// The neighbours of a block are those that hold its own tokens, and a block's worth on either side.
Span Choice::always_exact(int64_t query_block) const {
  if (query_block < fixed_blocks_ && is_dense_[query_block]) return {0, keys_.count()};
  if (!has_neighbours_) return {0, 0};
  const int64_t own_start = earlier_keys_ + query_block * kBlock / rows_per_token_;
  const int64_t first = own_start / kBlock - 1;
  return {first, ceil_div(own_start, kBlock) + 2 - first};
}

bool Choice::is_always_exact(int64_t query_block, int64_t key_block) const {
  const Span exact = always_exact(query_block);
  return key_block < fixed_blocks_ || (exact.start <= key_block && key_block < exact.stop());
}

std::vector<int32_t> Choice::ranks(int64_t query_block, std::span<const float> scores) const {
  std::vector<uint64_t> order = sort_keys_of(scores, fixed_blocks_);
  std::ranges::sort(order);
  std::vector<int32_t> ranks(scores.size(), -1);
  for (int32_t rank = 0; rank < std::ssize(order); ++rank) {
    const auto block = static_cast<uint32_t>(order[rank]);
    if (!is_always_exact(query_block, block)) ranks[block] = rank;
  }
  return ranks;
}

std::vector<int32_t> Choice::exact_blocks(int64_t query_block, std::span<const float> scores, int64_t kept) const {
  std::vector<uint64_t> order = sort_keys_of(scores, fixed_blocks_);
  std::ranges::nth_element(order, order.begin() + kept);
  std::vector<uint8_t> is_kept(scores.size());
  for (int64_t rank = 0; rank < kept; ++rank) is_kept[static_cast<uint32_t>(order[rank])] = 1;
  std::vector<int32_t> blocks;
  for (int32_t block = 0; block < std::ssize(scores); ++block) {
    if (is_kept[block] != 0 || is_always_exact(query_block, block)) blocks.push_back(block);
  }
  return blocks;
}

}  // namespace mutoscope::sparse
