#include "backends/ggml/memory.h"

#include <algorithm>
#include <bit>

#include "core/tensor.h"
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope::ggml {
namespace {

int64_t block_size(int64_t bytes) { return round_up(std::max<int64_t>(bytes, 1), Memory::kAlignment); }

}  // namespace

Memory::Kind Memory::kind_for(int64_t bytes, Use use) const {
  if (use == Use::scratch) return Kind::scratch;
  return bytes <= limits_.shared_region_bytes() / 8 ? Kind::shared : Kind::whole;
}

std::shared_ptr<std::byte> Memory::take(int64_t bytes, Use use) {
  bytes = block_size(bytes);
  const Kind kind = kind_for(bytes, use);
  std::unique_lock lock(mutex_);
  for (auto& [start, region] : regions_) {
    if (region.kind != kind || (kind == Kind::whole && region.bytes != bytes)) continue;
    const auto span = std::ranges::find_if(region.free, [bytes](const auto& free) { return free.second >= bytes; });
    if (span == region.free.end()) continue;
    const auto [offset, length] = *span;
    region.free.erase(span);
    if (length > bytes) region.free.emplace(offset + bytes, length - bytes);
    lock.unlock();
    return {std::bit_cast<std::byte*>(start + offset),
            [memory = shared_from_this(), start, offset, bytes](std::byte*) { memory->release(start, offset, bytes); }};
  }
  return nullptr;
}

void Memory::release(Address region, int64_t offset, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  auto& free = regions_.at(region).free;
  const auto join_with_next = [&free](auto span) {
    const auto next = std::next(span);
    if (next == free.end() || span->first + span->second != next->first) return;
    span->second += next->second;
    free.erase(next);
  };
  const auto span = free.emplace(offset, bytes).first;
  join_with_next(span);
  if (span != free.begin()) join_with_next(std::prev(span));
}

void Memory::grow(int64_t bytes, Use use) {
  bytes = block_size(bytes);
  const Kind kind = kind_for(bytes, use);
  if (kind == Kind::shared) bytes = limits_.shared_region_bytes();
  if (kind == Kind::scratch) bytes = std::max(bytes, limits_.scratch_region_bytes());

  const std::scoped_lock lock(mutex_);
  const auto is_spare = [](const Region& region) { return region.kind != Kind::scratch && region.is_idle(); };
  int64_t held = bytes;
  int64_t in_use = bytes;
  for (const auto& [start, region] : regions_) {
    held += region.bytes;
    in_use += is_spare(region) ? 0 : region.bytes;
  }
  most_in_use_ = std::max(most_in_use_, in_use);
  std::erase_if(regions_, [&](const auto& entry) {
    if (held <= most_in_use_ || !is_spare(entry.second)) return false;
    held -= entry.second.bytes;
    return true;
  });
  if (add_region(kind, bytes)) return;
  std::erase_if(regions_, [](const auto& entry) { return entry.second.is_idle(); });
  if (add_region(kind, bytes)) return;
  throw RunError(concat("out of memory: the GPU refused ", format_bytes(static_cast<double>(bytes)),
                        " more. Close other programs that use it, or give a lower --max-memory"));
}

bool Memory::add_region(Kind kind, int64_t bytes) {
  Region region{kind, bytes, {}, {{0, bytes}}};
  for (int64_t left = bytes; left > 0; left -= limits_.buffer_bytes) {
    if (!region.buffers.emplace_back(ggml_backend_buft_alloc_buffer(type_, std::min(left, limits_.buffer_bytes))))
      return false;
  }
  regions_.emplace(next_address_, std::move(region));
  next_address_ += round_up(bytes, kAlignment);
  return true;
}

void Memory::trim() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(regions_, [](const auto& entry) { return entry.second.is_idle(); });
  most_in_use_ = 0;
}

Memory::Location Memory::locate(const std::byte* address) const {
  const std::scoped_lock lock(mutex_);
  const auto after = regions_.upper_bound(std::bit_cast<Address>(address));
  if (after == regions_.begin()) throw std::logic_error("the tensor is not on the device");
  const auto& [start, region] = *std::prev(after);
  const int64_t offset = std::bit_cast<Address>(address) - start;
  ggml_backend_buffer_t buffer = region.buffers.at(offset / limits_.buffer_bytes).get();
  const int64_t within = offset % limits_.buffer_bytes;
  return {buffer, static_cast<std::byte*>(ggml_backend_buffer_get_base(buffer)) + within,
          static_cast<int64_t>(ggml_backend_buffer_get_size(buffer)) - within};
}

int64_t Memory::bytes_where(bool (*counts)(const Region&)) const {
  const std::scoped_lock lock(mutex_);
  int64_t total = 0;
  for (const auto& [start, region] : regions_) total += counts(region) ? region.bytes : 0;
  return total;
}

int64_t Memory::held_bytes() const {
  return bytes_where([](const Region&) { return true; });
}

int64_t Memory::idle_bytes() const {
  return bytes_where([](const Region& region) { return region.is_idle(); });
}

int64_t Memory::scratch_bytes() const {
  return bytes_where([](const Region& region) { return region.kind == Kind::scratch; });
}

}  // namespace mutoscope::ggml
