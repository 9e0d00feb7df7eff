#include "platform/file_names.h"

#include <fcntl.h>
#include <unistd.h>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include "platform/descriptor.h"

namespace mutoscope {

bool may_read(const std::string& path) { return access(path.c_str(), R_OK) == 0; }
bool may_write(const std::string& path) { return access(path.c_str(), W_OK) == 0; }
bool may_execute(const std::string& path) { return access(path.c_str(), X_OK) == 0; }

bool rename_unless_taken(const std::string& from, const std::string& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  if (errno != EINVAL && errno != ENOSYS) return false;
  // NFS has no such rename, so an empty file claims the name first.
  return Descriptor::open(to, Descriptor::Mode::claim, Descriptor::kPrivate) && rename(from.c_str(), to.c_str()) == 0;
}

std::string make_unique_folder(const std::string& prefix) {
  std::string path = prefix + "XXXXXX";
  return mkdtemp(path.data()) == nullptr ? "" : path;
}

}  // namespace mutoscope
