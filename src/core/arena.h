#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace mutoscope {

// Hands out memory from huge-page regions and reuses it, since a fresh page costs far more than a pass over it.
// Blocks keep the arena alive, so make it with std::make_shared. Safe to use from several threads.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Aligned to a cache line, and not cleared.
  std::shared_ptr<std::byte> allocate(int64_t bytes);
  // Gives the pages that no block uses back to the system.
  void trim();
  int64_t mapped_bytes() const;

 private:
  using Spans = std::map<std::byte*, int64_t>;  // start and length

  Spans::iterator grow(int64_t bytes);
  void unmap_unused_regions();
  void release(std::byte* start, int64_t bytes);

  mutable std::mutex mutex_;
  Spans regions_;
  Spans free_;
};

}  // namespace mutoscope
