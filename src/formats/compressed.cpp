#include "formats/compressed.h"

#include <zstd.h>
#include <zstd_errors.h>
#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <thread>

#include "core/stop.h"
#include "core/text.h"
#include "formats/folder.h"
#include "formats/staging.h"
#include "mutoscope/error.h"
#include "platform/descriptor.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

constexpr size_t kStep = size_t{4} << 20;
constexpr std::string_view kLock = "lock";
constexpr std::string_view kElsewhere = ". Set XDG_CACHE_HOME to a folder with room, or unpack it with `zstd -d`";

class Decompressor {
 public:
  explicit Decompressor(const File& archive)
      : archive_(archive),
        context_(ZSTD_createDCtx(), ZSTD_freeDCtx),
        input_{archive.contents().data(), archive.contents().size(), 0} {
    if (!context_) throw std::bad_alloc();
  }

  // Gives fewer only at the end.
  std::string read(size_t count) {
    std::string bytes(count, '\0');
    ZSTD_outBuffer output{bytes.data(), count, 0};
    const size_t start = input_.pos;
    while (output.pos < count && (within_frame_ || input_.pos < input_.size)) {
      const size_t status = ZSTD_decompressStream(context_.get(), &output, &input_);
      if (ZSTD_getErrorCode(status) == ZSTD_error_frameParameter_windowTooLarge)
        archive_.refuse("needs too much memory to decompress. Unpack it with `zstd -d --long=31`");
      if (ZSTD_isError(status))
        archive_.refuse(concat("is damaged: ", ZSTD_getErrorName(status), ". Download it again"));
      within_frame_ = status != 0;
      if (within_frame_ && input_.pos == input_.size && output.pos < count)
        archive_.refuse("is truncated. Download it again");
    }
    archive_.finish_reading(start, input_.pos - start);
    bytes.resize(output.pos);
    return bytes;
  }

 private:
  const File& archive_;
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_;
  ZSTD_inBuffer input_;
  bool within_frame_ = false;
};

// Each archive has a folder, in which the file's name says which version of the archive it came from.
struct CacheEntry {
  explicit CacheEntry(const File& archive) {
    std::error_code error;
    const fs::path path = fs::weakly_canonical(fs::absolute(archive.name(), error), error);
    folder = fs::path("unpacked") / digest(path.native());
    // The last bytes hold the checksum, and tell versions apart where a copy has kept the time.
    const std::string_view bytes = archive.contents();
    const auto time = fs::last_write_time(path, error).time_since_epoch().count();
    name =
        digest(concat(bytes.size(), " ", time, " ", bytes.substr(bytes.size() - std::min<size_t>(bytes.size(), 64)))) +
        ".safetensors";
    archive.finish_reading();
  }

  fs::path folder;  // within the cache
  std::string name;
};

// Held until the descriptor is closed, which even a killed process does.
Descriptor lock(const fs::path& folder, const File& archive, const std::stop_token& stop) {
  std::error_code error;
  fs::create_directories(folder, error);
  Descriptor descriptor = error ? Descriptor() : Descriptor::open(folder / kLock, Descriptor::Mode::create);
  while (!descriptor || !descriptor.try_lock()) {
    if (!descriptor || errno != EWOULDBLOCK) {
      archive.refuse(concat("can't be unpacked into ", folder.native(), ": ",
                            error ? error.message() : system_message(errno), kElsewhere));
    }
    throw_if_stopped(stop);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return descriptor;
}

void unpack(const File& archive, size_t size, const fs::path& destination, const std::stop_token& stop) {
  std::error_code error;
  const fs::space_info space = fs::space(destination.parent_path(), error);
  if (!error && space.capacity > 0 && space.available <= size) {
    archive.refuse(concat("unpacks to ", format_bytes(static_cast<double>(size)), ", but ",
                          destination.parent_path().native(), " has room for ",
                          format_bytes(static_cast<double>(space.available)), kElsewhere));
  }
  OutputFile output(destination);
  Decompressor decompressor(archive);
  for (size_t done = 0; done < size; done += kStep) {
    throw_if_stopped(stop);
    const std::string bytes = decompressor.read(std::min(kStep, size - done));
    if (bytes.size() < std::min(kStep, size - done)) {
      archive.refuse(concat("is truncated: it holds ", done + bytes.size(), " of ", size, " bytes. Download it again"));
    }
    output.write(bytes);
  }
  // This also reaches the checksum.
  if (!decompressor.read(1).empty()) archive.refuse("has trailing bytes. Download it again");
  output.publish();
}

File open_unpacked(const File& archive, const CacheEntry& entry, size_t size, const std::stop_token& stop) {
  if (cache_folder().empty()) archive.refuse(concat("can't be unpacked, since HOME is not set", kElsewhere));
  const fs::path folder = cache_folder() / entry.folder;
  const fs::path path = folder / entry.name;
  const auto is_there = [&] {
    std::error_code error;
    return fs::file_size(path, error) == size;
  };
  if (is_there()) return File::open(path);
  const Descriptor held = lock(folder, archive, stop);
  if (!is_there()) {
    // Earlier versions, and what a killed run has left. Whoever has one mapped keeps it.
    std::error_code ignored;
    for (const std::string& name : Folder(folder).list()) {
      if (name != kLock) fs::remove_all(folder / name, ignored);
    }
    unpack(archive, size, path, stop);
  }
  return File::open(path);
}

}  // namespace

bool is_compressed(const File& file) {
  uint32_t magic = 0;
  file.contents().copy(reinterpret_cast<char*>(&magic), sizeof magic);
  // pzstd starts with a frame that is to be skipped.
  return magic == ZSTD_MAGICNUMBER || (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

Safetensors read_compressed_safetensors(const File& archive) {
  Decompressor decompressor(archive);
  uint64_t length = 0;
  std::string head = decompressor.read(sizeof length);
  std::memcpy(&length, head.data(), head.size());
  // Of anything else, only enough to say what it is.
  head += decompressor.read(length <= kLongestSafetensorsHeader ? length : 64);
  // An archive need not state its size, so the header's claim is checked when it is unpacked.
  return read_safetensors_head(File::in_memory(archive.name(), head),
                               [archive, entry = CacheEntry(archive)](size_t size, const std::stop_token& stop) {
                                 return open_unpacked(archive, entry, size, stop);
                               });
}

}  // namespace mutoscope
