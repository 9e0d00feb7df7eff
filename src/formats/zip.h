#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "formats/file.h"

namespace mutoscope {

// A zip archive whose entries are used where they lie, as torch and NumPy write them. libzip would copy each one, since
// it doesn't say where an entry starts.
class Zip {
 public:
  struct Entry {
    uint64_t header_offset;
    uint64_t packed_size;
    uint64_t size;
    uint32_t checksum;
    uint16_t method;
    bool encrypted;
  };

  // Some bytes of the archive, or of a copy that has its name.
  struct Part {
    std::string_view contents() const { return file.contents().substr(offset, size); }

    File file;
    size_t offset;
    size_t size;
  };

  static bool starts(const File& file);

  // Reads the directory alone.
  explicit Zip(File file);

  const std::map<std::string, Entry, std::less<>>& entries() const { return entries_; }
  // A compressed entry is inflated into memory, and refused if it would take more than `most_inflated` bytes.
  Part open(std::string_view name, int64_t most_inflated) const;

 private:
  std::string_view bytes_at(uint64_t offset, uint64_t count) const;
  uint64_t number_at(uint64_t offset, size_t width) const;
  // Where the directory starts, and its count of entries.
  std::pair<uint64_t, uint64_t> find_directory() const;
  // Returns where the next one starts.
  uint64_t read_entry(uint64_t at);
  File inflate(std::string_view name, const Entry& entry, std::string_view packed) const;
  [[noreturn]] void refuse_damaged(std::string_view cause) const;

  File file_;
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace mutoscope
