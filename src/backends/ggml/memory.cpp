#include "backends/ggml/memory.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/tensor.h"
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope::ggml {
namespace {

int64_t block_size(int64_t bytes) { return round_up(std::max<int64_t>(bytes, 1), Memory::kAlignment); }

int64_t bytes_of(ggml_backend_buffer_t buffer) { return static_cast<int64_t>(ggml_backend_buffer_get_size(buffer)); }

}  // namespace

// Some drivers allow only 4,096 buffers, so small tensors share them.
Memory::Kind Memory::kind_for(int64_t bytes, Use use) const {
  if (use == Use::scratch) return Kind::scratch;
  return bytes <= limits_.small_region_bytes() / 8 ? Kind::small : Kind::large;
}

// The result describes a new region for a block of this size. A matmul's operands must each lie in one buffer.
std::vector<int64_t> Memory::buffer_sizes_for(int64_t bytes, Kind kind) const {
  if (kind == Kind::small) return {limits_.small_region_bytes()};
  if (kind == Kind::scratch) return {std::max(bytes, block_size(limits_.scratch_region_bytes()))};
  std::vector<int64_t> sizes;
  for (int64_t left = bytes; left > 0; left -= limits_.page_bytes) sizes.push_back(std::min(left, limits_.page_bytes));
  return sizes;
}

// It takes spare buffers, and gives false if some are missing.
bool Memory::add_region(int64_t bytes, Kind kind) {
  const std::vector<int64_t> sizes = buffer_sizes_for(bytes, kind);
  for (const int64_t size : {sizes.front(), sizes.back()}) {
    if (std::cmp_less(spare_.count(size), std::ranges::count(sizes, size))) return false;
  }
  Region region{kind, 0, {}, {}};
  for (const int64_t size : sizes) {
    region.buffers.push_back(std::move(spare_.extract(size).mapped()));
    region.bytes += size;
  }
  region.free.emplace(0, region.bytes);
  most_in_regions_ = std::max(most_in_regions_, in_regions_ += region.bytes);
  if (kind == Kind::scratch) most_in_scratch_ = std::max(most_in_scratch_, in_scratch_ += region.bytes);
  const Address start = std::exchange(next_address_, next_address_ + round_up(region.bytes, kAlignment));
  regions_.emplace(start, std::move(region));
  return true;
}

std::shared_ptr<std::byte> Memory::take(int64_t bytes, Use use) {
  bytes = block_size(bytes);
  const Kind kind = kind_for(bytes, use);
  const auto fits = [bytes](const auto& span) { return span.second >= bytes; };
  const auto has_room = [&](const auto& entry) {
    return entry.second.kind == kind && std::ranges::any_of(entry.second.free, fits);
  };
  std::unique_lock lock(mutex_);
  auto region = std::ranges::find_if(regions_, has_room);
  if (region == regions_.end()) {
    if (!add_region(bytes, kind)) return nullptr;
    region = std::prev(regions_.end());
  }
  auto& free = region->second.free;
  const auto [offset, length] = *std::ranges::find_if(free, fits);
  free.erase(offset);
  if (length > bytes) free.emplace(offset + bytes, length - bytes);
  const Address start = region->first;
  lock.unlock();
  return {std::bit_cast<std::byte*>(start + offset),
          [memory = shared_from_this(), start, offset, bytes](std::byte*) { memory->release(start, offset, bytes); }};
}

void Memory::release(Address start, int64_t offset, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  Region& region = regions_.at(start);
  const auto join_with_next = [&free = region.free](auto span) {
    const auto next = std::next(span);
    if (next == free.end() || span->first + span->second != next->first) return;
    span->second += next->second;
    free.erase(next);
  };
  const auto span = region.free.emplace(offset, bytes).first;
  join_with_next(span);
  if (span != region.free.begin()) join_with_next(std::prev(span));
  if (region.free.begin()->second < region.bytes) return;

  for (ggml_backend_buffer_ptr& buffer : region.buffers) spare_.emplace(bytes_of(buffer.get()), std::move(buffer));
  in_regions_ -= region.bytes;
  if (region.kind == Kind::scratch) in_scratch_ -= region.bytes;
  regions_.erase(start);
}

// Spare buffers save the driver's time, but the plan counts only what is in use at once, and a little more.
void Memory::grow(int64_t bytes, Use use) {
  const std::scoped_lock lock(mutex_);
  std::vector<int64_t> missing;
  decltype(spare_) wanted;
  int64_t total = 0;
  int64_t to_add = 0;
  for (const int64_t size : buffer_sizes_for(block_size(bytes), kind_for(block_size(bytes), use))) {
    total += size;
    if (spare_.contains(size)) {
      wanted.insert(spare_.extract(size));
    } else {
      to_add += missing.emplace_back(size);
    }
  }
  const auto free_down_to = [this](int64_t most) {
    for (; held_ > most && !spare_.empty(); spare_.erase(spare_.begin())) held_ -= spare_.begin()->first;
  };
  free_down_to(std::max(most_in_regions_, in_regions_ + total) + limits_.spare_bytes() - to_add);
  for (const int64_t size : missing) {
    ggml_backend_buffer_ptr buffer(ggml_backend_buft_alloc_buffer(type_, size));
    if (!buffer) {
      free_down_to(0);
      buffer.reset(ggml_backend_buft_alloc_buffer(type_, size));
    }
    if (!buffer) break;
    held_ += size;
    to_add -= size;
    wanted.emplace(size, std::move(buffer));
  }
  spare_.merge(wanted);
  if (to_add == 0) return;
  throw RunError(concat("out of memory: the GPU refused ", format_bytes(static_cast<double>(to_add)),
                        " more. Close other programs that use it, or give a lower --max-memory"));
}

void Memory::trim() {
  const std::scoped_lock lock(mutex_);
  spare_.clear();
  held_ = most_in_regions_ = in_regions_;
}

Memory::Location Memory::locate(const std::byte* address) const {
  const std::scoped_lock lock(mutex_);
  const auto after = regions_.upper_bound(std::bit_cast<Address>(address));
  if (after == regions_.begin()) throw std::logic_error("the tensor is not on the device");
  const auto& [start, region] = *std::prev(after);
  const int64_t offset = std::bit_cast<Address>(address) - start;
  const int64_t page = bytes_of(region.buffers[0].get());
  ggml_backend_buffer_t buffer = region.buffers.at(offset / page).get();
  return {buffer, static_cast<std::byte*>(ggml_backend_buffer_get_base(buffer)) + offset % page,
          bytes_of(buffer) - offset % page};
}

int64_t Memory::held_bytes() const {
  const std::scoped_lock lock(mutex_);
  return held_;
}

int64_t Memory::spare_bytes() const {
  const std::scoped_lock lock(mutex_);
  return held_ - in_regions_;
}

int64_t Memory::most_scratch_bytes() const {
  const std::scoped_lock lock(mutex_);
  return most_in_scratch_;
}

}  // namespace mutoscope::ggml
