#pragma once

#include <ggml-cpp.h>

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/ggml/limits.h"

namespace mutoscope::ggml {

// Memory hands out a device's memory under addresses of its own, which the host can't read. A large tensor lies in
// pages, each a buffer of ggml's, so no driver's limit on a buffer matters, and a freed page serves any other tensor.
// Blocks keep it alive, so make it with std::make_shared. Any thread may free a block.
class Memory : public std::enable_shared_from_this<Memory> {
 public:
  // Every block starts at a multiple of this, which is the most that a driver may ask of an offset.
  static constexpr int64_t kAlignment = 256;

  // Scratch blocks live within one operation. They have regions of their own, so that they leave no holes elsewhere.
  enum class Use : uint8_t { tensor, scratch };

  struct Location {
    ggml_backend_buffer_t buffer;
    std::byte* data;  // as ggml knows it
    int64_t room;     // the bytes from there to the buffer's end
  };

  Memory(ggml_backend_buffer_type_t type, const Limits& limits) : type_(type), limits_(limits) {}

  // The result is null if there is no room.
  std::shared_ptr<std::byte> take(int64_t bytes, Use use);
  // These two may free buffers, so no work may be waiting. The first makes room for one `take`, or throws a RunError.
  void grow(int64_t bytes, Use use);
  void trim();

  Location locate(const std::byte* address) const;
  // These give all that is held, the part that no block uses, and the most that scratch blocks have needed.
  int64_t held_bytes() const;
  int64_t spare_bytes() const;
  int64_t most_scratch_bytes() const;

 private:
  using Address = int64_t;

  // A region has one large tensor, or some small ones, or some scratch blocks. It ends with its last block.
  enum class Kind : uint8_t { large, small, scratch };

  struct Region {
    Kind kind;
    int64_t bytes;
    std::vector<ggml_backend_buffer_ptr> buffers;
    std::map<int64_t, int64_t> free;  // offset and length
  };

  Kind kind_for(int64_t bytes, Use use) const;
  std::vector<int64_t> buffer_sizes_for(int64_t bytes, Kind kind) const;
  bool add_region(int64_t bytes, Kind kind);
  void release(Address start, int64_t offset, int64_t bytes);

  ggml_backend_buffer_type_t type_;
  Limits limits_;
  mutable std::mutex mutex_;
  std::map<Address, Region> regions_;
  std::multimap<int64_t, ggml_backend_buffer_ptr> spare_;  // by size
  Address next_address_ = Address{1} << 60;                // No process has memory there.
  int64_t held_ = 0;
  int64_t in_regions_ = 0;
  int64_t most_in_regions_ = 0;
  int64_t in_scratch_ = 0;
  int64_t most_in_scratch_ = 0;
};

}  // namespace mutoscope::ggml
