#include "platform/descriptor.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <array>
#include <cerrno>

namespace mutoscope {

namespace {

// The seconds wrap around, so that no date can overflow.
int64_t nanoseconds_of(const timespec& time) { return time.tv_sec % 4'000'000'000 * 1'000'000'000 + time.tv_nsec; }

FileStatus status_from(const struct stat& status) {
  return {.is_regular = S_ISREG(status.st_mode),
          .is_folder = S_ISDIR(status.st_mode),
          .size = status.st_size,
          .inode = status.st_ino,
          .modified_at = nanoseconds_of(status.st_mtim),
          .changed_at = nanoseconds_of(status.st_ctim)};
}

}  // namespace

std::optional<FileStatus> FileStatus::of(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? std::optional(status_from(status)) : std::nullopt;
}

Descriptor Descriptor::open(const std::string& path, Mode mode, unsigned permissions) {
  constexpr std::array kFlags{O_RDONLY | O_NONBLOCK, O_RDWR, O_RDWR | O_CREAT, O_RDWR | O_CREAT | O_TRUNC,
                              O_RDWR | O_CREAT | O_EXCL};
  return Descriptor(::open(path.c_str(), kFlags[static_cast<size_t>(mode)] | O_CLOEXEC, permissions));
}

Descriptor Descriptor::temporary() { return Descriptor(memfd_create("mutoscope", MFD_CLOEXEC)); }

Descriptor::Descriptor(int number) : number_(number) {
  if (number < 0 || number > STDERR_FILENO) return;
  number_ = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(number);
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::string Descriptor::path() const { return "/proc/self/fd/" + std::to_string(number_); }

std::optional<FileStatus> Descriptor::status() const {
  struct stat status{};
  return fstat(number_, &status) == 0 ? std::optional(status_from(status)) : std::nullopt;
}

bool Descriptor::read_at(size_t offset, std::span<std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pread(number_, bytes.data() + done, bytes.size() - done, static_cast<off_t>(offset + done));
    if (count == 0) errno = ENODATA;
    if (count <= 0 && errno != EINTR) return false;
    if (count > 0) done += count;
  }
  return true;
}

bool Descriptor::write_at(size_t offset, std::string_view bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(number_, bytes.data() + done, bytes.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) done += count;
  }
  return true;
}

bool Descriptor::resize(size_t bytes) const { return ftruncate(number_, static_cast<off_t>(bytes)) == 0; }

// Some file systems can't sync at all, which is no reason to lose an output.
bool Descriptor::sync() const { return fsync(number_) == 0 || errno == EINVAL || errno == ENOTSUP; }

bool Descriptor::write_back_from(size_t offset) const {
  const auto start = static_cast<off_t>(offset);
  if (start > 0 && sync_file_range(number_, 0, start, SYNC_FILE_RANGE_WAIT_BEFORE) != 0 &&
      (errno == EIO || errno == ENOSPC))
    return false;
  sync_file_range(number_, start, 0, SYNC_FILE_RANGE_WRITE);
  return true;
}

bool Descriptor::try_lock(Lock kind) const {
  return flock(number_, (kind == Lock::shared ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0;
}

void Descriptor::inherit_permissions(const std::string& original) const {
  struct stat old{};
  if (stat(original.c_str(), &old) != 0) return;
  if (fchown(number_, old.st_uid, old.st_gid) != 0 && fchown(number_, -1, old.st_gid) != 0) {
    // The old group's permissions must not pass to another group.
    fchmod(number_, (old.st_mode & 0707) | (old.st_mode & 07) << 3);
    return;
  }
  constexpr const char* kAccessList = "system.posix_acl_access";
  std::array<char, 4096> list{};
  const ssize_t size = getxattr(original.c_str(), kAccessList, list.data(), list.size());
  size > 0 ? fsetxattr(number_, kAccessList, list.data(), size, 0) : fremovexattr(number_, kAccessList);
  fchmod(number_, old.st_mode & (S_ISDIR(old.st_mode) ? 07777 : 0777));
}

bool Descriptor::narrow_permissions(unsigned bits) const {
  struct stat own{};
  if (fstat(number_, &own) != 0) return false;
  const unsigned allowed = (own.st_mode & 0666) | (own.st_mode & 0444) >> 2;
  fchmod(number_, (bits & allowed) | kPrivate);
  return true;
}

}  // namespace mutoscope
