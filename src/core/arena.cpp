#include "core/arena.h"

#include <algorithm>

#include "core/tensor.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "platform/pages.h"

namespace mutoscope {
namespace {

constexpr int64_t kCacheLine = 64;
// Pages cost nothing until they are touched. In a region that holds a whole streamed block, freed weights join up, and
// the next block gets the same pages.
constexpr int64_t kUsualRegion = int64_t{8} << 30;

}  // namespace

Arena::~Arena() {
  for (const auto& [start, length] : regions_) unmap_pages(start, length);
}

std::shared_ptr<std::byte> Arena::allocate(int64_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  // The sanitizer can only guard blocks that it hands out itself.
  const Tensor guarded = Tensor::empty({bytes}, DType::u8);
  return {guarded.data(), [guarded](std::byte*) {}};
#endif
  bytes = round_up(std::max<int64_t>(bytes, 1), kCacheLine);
  std::byte* start = nullptr;
  {
    const std::scoped_lock lock(mutex_);
    auto best = free_.end();
    for (auto span = free_.begin(); span != free_.end(); ++span) {
      if (span->second >= bytes && (best == free_.end() || span->second < best->second)) best = span;
    }
    if (best == free_.end()) best = grow(bytes);
    start = best->first;
    if (best->second > bytes) free_.emplace(start + bytes, best->second - bytes);
    free_.erase(best);
  }
  return {start, [arena = shared_from_this(), bytes](std::byte* block) { arena->release(block, bytes); }};
}

void Arena::trim() {
  const std::scoped_lock lock(mutex_);
  unmap_unused_regions();
  for (const auto& [start, length] : free_) {
    const int64_t lead = bytes_to_next_huge_page(start);
    const int64_t whole_pages = (length - lead) / kHugePage * kHugePage;
    if (whole_pages > 0) discard_pages(start + lead, whole_pages);
  }
}

int64_t Arena::mapped_bytes() const {
  const std::scoped_lock lock(mutex_);
  int64_t total = 0;
  for (const auto& [start, length] : regions_) total += length;
  return total;
}

Arena::Spans::iterator Arena::grow(int64_t bytes) {
  unmap_unused_regions();  // all of them are too small
  int64_t length = round_up(std::max(bytes, kUsualRegion), kHugePage);
  std::byte* start = reserve_huge_pages(length);
  if (start == nullptr) start = reserve_huge_pages(length = round_up(bytes, kHugePage));  // as under `ulimit -v`
  if (start == nullptr) {
    throw RunError(concat("out of memory: the system refused ", format_bytes(static_cast<double>(bytes)),
                          " more. Make a smaller or shorter video, or use --type bf16"));
  }
  regions_.emplace(start, length);
  return free_.emplace(start, length).first;
}

void Arena::unmap_unused_regions() {
  std::erase_if(regions_, [this](const auto& region) {
    const auto span = free_.find(region.first);
    if (span == free_.end() || span->second != region.second) return false;
    unmap_pages(region.first, region.second);
    free_.erase(span);
    return true;
  });
}

void Arena::release(std::byte* start, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto join_with_next = [this](Spans::iterator span) {
    const auto next = std::next(span);
    if (next == free_.end() || span->first + span->second != next->first || regions_.contains(next->first)) return;
    span->second += next->second;
    free_.erase(next);
  };
  const auto span = free_.emplace(start, bytes).first;
  join_with_next(span);
  if (span != free_.begin()) join_with_next(std::prev(span));
}

}  // namespace mutoscope
