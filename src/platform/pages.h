#pragma once

#include <cstddef>
#include <cstdint>

#include "platform/descriptor.h"

// These functions manage memory that comes straight from the system.
namespace mutoscope {

constexpr int64_t kHugePage = int64_t{2} << 20;

inline int64_t bytes_to_next_huge_page(const std::byte* address) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(address) % kHugePage);
}

// Both functions return zeroed memory, in huge pages where the system has them, or null if the system refuses.
std::byte* map_pages(size_t bytes);
// This memory is aligned to a huge page, and the system sets nothing aside for it until it is touched.
std::byte* reserve_huge_pages(size_t bytes);
// The file grows to this size and is given its disk space, so no write to the memory can fail. A failure sets errno,
// and returns null.
std::byte* map_file_for_writing(const Descriptor& file, size_t bytes);

void unmap_pages(std::byte* start, size_t bytes);

// The memory returns to the system, but the addresses stay valid. They then read as zeros, or as the mapped file.
void discard_pages(std::byte* start, size_t bytes);
// `prefetch_pages` asks the system to read a mapped file's pages into its cache.
void prefetch_pages(std::byte* start, size_t bytes);

}  // namespace mutoscope
