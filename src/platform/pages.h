#pragma once

#include <cstddef>
#include <cstdint>

// Memory that comes straight from the system.
namespace mutoscope {

constexpr int64_t kHugePage = int64_t{2} << 20;

inline int64_t bytes_to_next_huge_page(const std::byte* address) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(address) % kHugePage);
}

// Both give zeroed memory, in huge pages where the system has them, or null if the system refuses.
std::byte* map_pages(size_t bytes);
// This one starts at a huge page, and the system sets nothing aside for it until it is touched.
std::byte* reserve_huge_pages(size_t bytes);

void unmap_pages(std::byte* start, size_t bytes);

// Gives the memory back, and keeps the addresses. They then read as zeros, or as the file that is mapped there.
void discard_pages(std::byte* start, size_t bytes);
// Has the system read a mapped file's pages into its cache.
void prefetch_pages(std::byte* start, size_t bytes);

}  // namespace mutoscope
