#include "formats/zip.h"

#include <libdeflate.h>
#include <algorithm>
#include <cstring>
#include <utility>

#include "core/text.h"

namespace mutoscope {
namespace {

constexpr std::string_view kEntryMark = "PK\x03\x04";
constexpr std::string_view kDirectoryMark = "PK\x01\x02";
constexpr std::string_view kEndMark = "PK\x05\x06";
constexpr std::string_view kEnd64Mark = "PK\x06\x06";
constexpr std::string_view kLocatorMark = "PK\x06\x07";
constexpr uint64_t kMostEntries = 1 << 20;
constexpr uint64_t kLargestDeflateRatio = 1032;
constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;

}  // namespace

bool Zip::starts(const File& file) { return file.contents().starts_with(kEntryMark); }

Zip::Zip(File file) : file_(std::move(file)) {
  auto [at, count] = find_directory();
  if (count > kMostEntries) refuse_damaged(concat("it claims ", count, " entries"));
  const uint64_t start = at;
  for (; count > 0; --count) at = read_entry(at);
  if (at > start) file_.finish_reading(start, at - start);
}

std::pair<uint64_t, uint64_t> Zip::find_directory() const {
  constexpr size_t kEndBytes = 22;
  constexpr size_t kLocatorBytes = 20;
  constexpr size_t kLongestComment = 0xffff;
  const std::string_view all = file_.contents();
  const size_t first = all.size() - std::min(all.size(), kEndBytes + kLongestComment);
  const size_t found = all.substr(first).rfind(kEndMark);
  if (found == std::string_view::npos || all.size() - first - found < kEndBytes)
    file_.refuse("is truncated: its zip directory is missing. Download it again");
  const size_t end = first + found;
  if (end < kLocatorBytes || bytes_at(end - kLocatorBytes, 4) != kLocatorMark)
    return {number_at(end + 16, 4), number_at(end + 10, 2)};
  const uint64_t end64 = number_at(end - kLocatorBytes + 8, 8);
  if (bytes_at(end64, 4) != kEnd64Mark) refuse_damaged("its zip directory is misplaced");
  return {number_at(end64 + 48, 8), number_at(end64 + 32, 8)};
}

uint64_t Zip::read_entry(uint64_t at) {
  if (bytes_at(at, 4) != kDirectoryMark) refuse_damaged("its zip directory is broken");
  Entry entry{.header_offset = number_at(at + 42, 4),
              .packed_size = number_at(at + 20, 4),
              .size = number_at(at + 24, 4),
              .checksum = static_cast<uint32_t>(number_at(at + 16, 4)),
              .method = static_cast<uint16_t>(number_at(at + 10, 2)),
              .encrypted = (number_at(at + 8, 2) & 1) != 0};
  const std::string_view name = bytes_at(at + 46, number_at(at + 28, 2));
  const uint64_t extras = at + 46 + name.size();
  const uint64_t extras_end = extras + number_at(at + 30, 2);
  for (uint64_t extra = extras; extra + 4 <= extras_end; extra += 4 + number_at(extra + 2, 2)) {
    if (number_at(extra, 2) != 1) continue;
    // Zip64 holds those of the three that didn't fit.
    for (uint64_t next = extra + 4; uint64_t* field : {&entry.size, &entry.packed_size, &entry.header_offset}) {
      if (*field == 0xffffffff) *field = number_at(std::exchange(next, next + 8), 8);
    }
  }
  if (!entries_.emplace(name, entry).second) refuse_damaged(concat("it holds ", quote(name), " twice"));
  const uint64_t comment = number_at(at + 32, 2);
  bytes_at(extras_end, comment);
  return extras_end + comment;
}

Zip::Part Zip::open(std::string_view name, int64_t most_inflated) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) refuse_damaged(concat("it lacks ", quote(name)));
  const Entry& entry = found->second;
  if (entry.encrypted || (entry.method != kStored && entry.method != kDeflated)) {
    file_.refuse(concat(quote(name), " is ",
                        entry.encrypted ? "encrypted" : "compressed by a method other than deflate",
                        ". Use the file as it was first saved"));
  }
  const uint64_t header = entry.header_offset;
  if (bytes_at(header, 4) != kEntryMark) refuse_damaged(concat(quote(name), " is misplaced"));
  const uint64_t start = header + 30 + number_at(header + 26, 2) + number_at(header + 28, 2);
  const std::string_view packed = bytes_at(start, entry.packed_size);
  if (entry.method == kStored ? entry.size != packed.size() : entry.size / kLargestDeflateRatio > packed.size())
    refuse_damaged(concat(quote(name), " can't have the size that it claims"));
  if (entry.method == kStored) {
    file_.finish_reading(header, start - header);
    return {file_, start, packed.size()};
  }
  if (std::cmp_greater(entry.size, most_inflated)) {
    file_.refuse(concat(quote(name), " is compressed, and its ", format_bytes(static_cast<double>(entry.size)),
                        " are too much to hold in memory. Save the file without compression"));
  }
  Part part{inflate(name, entry, packed), 0, entry.size};
  file_.finish_reading(header, start - header + packed.size());
  return part;
}

File Zip::inflate(std::string_view name, const Entry& entry, std::string_view packed) const {
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!inflater) throw std::bad_alloc();
  return File::filled(file_.name(), entry.size, [&](std::byte* bytes) {
    const libdeflate_result result =
        libdeflate_deflate_decompress(inflater.get(), packed.data(), packed.size(), bytes, entry.size, nullptr);
    if (result != LIBDEFLATE_SUCCESS || libdeflate_crc32(0, bytes, entry.size) != entry.checksum)
      refuse_damaged(concat(quote(name), " can't be decompressed"));
  });
}

std::string_view Zip::bytes_at(uint64_t offset, uint64_t count) const {
  const std::string_view all = file_.contents();
  if (offset > all.size() || count > all.size() - offset) refuse_damaged("its zip directory points past its end");
  return all.substr(offset, count);
}

uint64_t Zip::number_at(uint64_t offset, size_t width) const {
  uint64_t number = 0;
  std::memcpy(&number, bytes_at(offset, width).data(), width);
  return number;
}

void Zip::refuse_damaged(std::string_view cause) const {
  file_.refuse(concat("is damaged: ", cause, ". Download it again"));
}

}  // namespace mutoscope
