// This is the part of WeightSet that streams its blocks.
#include <algorithm>

#include "backends/planning.h"
#include "weights/weights.h"

namespace mutoscope {

WeightSet::Turn::Turn(WeightSet& weights, int64_t block) : weights_(weights), block_(block) {
  // For less than this, a thread costs more than it saves.
  constexpr int64_t kLeastBytes = int64_t{8} << 20;
  if (auto* planning = PlanningBackend::of(weights.ops_.backend())) planning->count_turn(weights.block_bytes(block));
  if (weights.streamed_ == 0 || !weights.ops_.backend().computes()) return;
  int64_t next = (block + 1) % weights.block_count();
  const bool is_soon = weights.streams(next);
  while (!weights.streams(next)) next = (next + 1) % weights.block_count();
  // This block's own copies must not queue behind the next one's.
  for (const int64_t coming : {block, next}) std::ranges::for_each(weights.weights_in(coming), &Weight::prefetch);

  const bool is_parked = std::ranges::any_of(weights.weights_in(next), &Weight::is_parked);
  if (!is_soon || is_parked || weights.block_bytes(next) < kLeastBytes) return;
  reader_ = std::jthread([&weights, next](const std::stop_token& stop) {
    for (const Weight& weight : weights.weights_in(next)) {
      for (const Piece& piece : weight.declaration().layout) {
        const StoredTensor& stored = weights.checkpoint_.tensors.at(piece.name);
        const int64_t row_bytes = stored.bytes() / piece.shape[0];
        for (const auto& [start, count] : piece.rows)
          stored.file.read_ahead(stored.offset + start * row_bytes, count * row_bytes, stop);
      }
    }
  });
}

WeightSet::Turn::~Turn() {
  if (weights_.streams(block_)) std::ranges::for_each(weights_.weights_in(block_), &Weight::end_turn);
}

void WeightSet::Turn::finish() {
  if (!weights_.blocks_[block_].is_pinned || std::ranges::all_of(weights_.weights_in(block_), &Weight::park)) return;
  // The system would refuse the other blocks too. Those that are parked stay so.
  for (auto& block : weights_.blocks_) block.is_pinned = false;
  weights_.ops_.backend().note("no more memory can be pinned, so the other streamed blocks come from the file");
}

void WeightSet::stream(int64_t blocks) {
  streamed_ = blocks;
  for (int64_t block = 0; block < block_count(); ++block) {
    const bool was_pinned = std::exchange(blocks_[block].is_pinned, false);
    if (streams(block) || was_pinned) std::ranges::for_each(weights_in(block), &Weight::release);
  }
}

void WeightSet::stream_bytes(int64_t bytes, int64_t pinned_bytes) {
  int64_t blocks = 0;
  while (blocks < block_count() && bytes_if_streamed(blocks) < bytes) ++blocks;
  stream(blocks);
  for (int64_t block = 0; block < block_count(); ++block) {
    if (!streams(block)) continue;
    pinned_bytes -= block_bytes(block);
    blocks_[block].is_pinned = pinned_bytes >= 0;
  }
}

int64_t WeightSet::bytes_if_streamed(int64_t blocks) const {
  int64_t total = 0;
  for (int64_t block = 0; block < block_count(); ++block) total += streams(block, blocks) ? block_bytes(block) : 0;
  return total;
}

}  // namespace mutoscope
