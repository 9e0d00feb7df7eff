#include "platform/pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <cerrno>

namespace mutoscope {

std::byte* map_pages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  madvise(pages, bytes, MADV_HUGEPAGE);
  return static_cast<std::byte*>(pages);
}

std::byte* reserve_huge_pages(size_t bytes) {
  void* mapping =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  auto* unaligned = static_cast<std::byte*>(mapping);
  const int64_t lead = bytes_to_next_huge_page(unaligned);
  if (lead > 0) munmap(unaligned, lead);
  munmap(unaligned + lead + bytes, kHugePage - lead);
  madvise(unaligned + lead, bytes, MADV_HUGEPAGE);
  return unaligned + lead;
}

std::byte* map_file_for_writing(const Descriptor& file, size_t bytes) {
  if (const int error = posix_fallocate(file.get(), 0, static_cast<off_t>(bytes)); error != 0) {
    errno = error;
    return nullptr;
  }
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (pages == MAP_FAILED) return nullptr;
  madvise(pages, bytes, MADV_RANDOM);  // Reading ahead would map far more than is touched.
  return static_cast<std::byte*>(pages);
}

void unmap_pages(std::byte* start, size_t bytes) { munmap(start, bytes); }
void discard_pages(std::byte* start, size_t bytes) { madvise(start, bytes, MADV_DONTNEED); }
void prefetch_pages(std::byte* start, size_t bytes) { madvise(start, bytes, MADV_WILLNEED); }

}  // namespace mutoscope
