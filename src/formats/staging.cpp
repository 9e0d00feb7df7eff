#include "formats/staging.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "core/text.h"
#include "formats/paths.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStagedName = "output";

// Follows links, so that writing through one replaces its target and not the link.
fs::path resolved(const std::string& path) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) return path;
  return real.has_filename() ? real : real.parent_path();
}

[[noreturn]] void refuse_output(const std::string& destination, std::string_view cause) {
  throw InputError(concat(destination, ": can't be written: ", cause, ". Choose another output"));
}

[[noreturn]] void fail_to_write(const std::string& destination) {
  throw RunError(concat(destination, ": can't be written: ", system_message(errno)));
}

std::string prefix_of(int64_t process) { return concat(".mutoscope-partial-", process, "-"); }

}  // namespace

void Staging::remove_if_abandoned(const std::string& destination, int64_t process) {
  if (destination.empty() || kill(static_cast<pid_t>(process), 0) == 0 || errno != ESRCH) return;
  std::error_code ignored;
  for (fs::directory_iterator entry(resolved(destination).parent_path(), ignored); entry != fs::directory_iterator();
       entry.increment(ignored)) {
    if (entry->path().filename().native().starts_with(prefix_of(process))) fs::remove_all(*entry, ignored);
  }
}

Staging::Staging(const std::string& destination)
    : folder_(resolved(destination).parent_path() / (prefix_of(getpid()) + "XXXXXX")) {
  if (mkdtemp(folder_.data()) == nullptr) fail_to_write(destination);
}

Staging::~Staging() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void Staging::publish(std::string_view name, const std::string& destination) const {
  const std::string staged = fs::path(folder_) / name;
  if (rename(staged.c_str(), resolved(destination).c_str()) != 0) fail_to_write(destination);
}

void check_replaceable(const std::string& destination, std::span<const std::string> inputs) {
  std::error_code error;
  const fs::path path = resolved(destination);
  if (!fs::exists(path, error)) return;
  if (!is_file(path)) refuse_output(destination, "it is a folder or a device");
  if (access(path.c_str(), W_OK) != 0) refuse_output(destination, system_message(errno));
  for (const std::string& input : inputs) {
    if (fs::equivalent(path, input, error)) refuse_output(destination, "it is one of the inputs");
  }
}

void check_writable(const std::string& destination, int64_t bytes, std::span<const std::string> inputs) {
  const auto refuse = [&destination](std::string_view cause) { refuse_output(destination, cause); };
  const fs::path path = resolved(destination);
  std::error_code error;
  if (destination.ends_with('/')) refuse("it names a folder");
  if (path.filename().native().size() > NAME_MAX) refuse("the name is too long");
  if (!is_folder(path.parent_path())) refuse("its folder does not exist");
  check_replaceable(destination, inputs);
  try {
    const Staging trial(destination);
  } catch (const RunError& failure) {
    throw InputError(concat(failure.what(), ". Choose another output"));
  }
  const fs::space_info space = fs::space(path.parent_path(), error);
  if (!error && space.capacity > 0 && std::cmp_less_equal(space.available, bytes)) {
    refuse(concat("no space is left on its disk", bytes > 0 ? " for " + format_bytes(static_cast<double>(bytes)) : ""));
  }
}

namespace {

// Folders are never replaced, since one may hold anything.
std::string checked_for_a_folder(const std::string& destination, int64_t bytes) {
  std::error_code error;
  if (!fs::exists(destination, error)) {
    check_writable(destination.substr(0, destination.find_last_not_of('/') + 1), bytes, {});
  } else if (!is_folder(destination) || !fs::is_empty(destination, error)) {
    throw InputError(destination + ": already exists, and this output is a new folder. Remove it or choose another");
  }
  return destination;
}

}  // namespace

OutputFolder::OutputFolder(const std::string& destination, int64_t bytes)
    : destination_(checked_for_a_folder(destination, bytes)), staging_(destination_) {}

std::string OutputFolder::place_for(const std::string& name) const {
  const fs::path path = fs::path(staging_.folder()) / kStagedName / name;
  std::error_code ignored;  // writing the file reports it
  fs::create_directories(path.parent_path(), ignored);
  return path;
}

void OutputFolder::publish() const { staging_.publish(kStagedName, destination_); }

OutputFile::OutputFile(std::string destination) : destination_(std::move(destination)), staging_(destination_) {
  const fs::path staged = fs::path(staging_.folder()) / kStagedName;
  descriptor_ = Descriptor(open(staged.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!descriptor_) fail_to_write(destination_);
}

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_to_write(destination_);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void OutputFile::write(const Tensor& tensor) {
  write({reinterpret_cast<const char*>(tensor.reshape({tensor.count()}).data()), static_cast<size_t>(tensor.bytes())});
}

void OutputFile::sync() {
  if (fdatasync(descriptor_.get()) != 0) fail_to_write(destination_);
}

void OutputFile::rewind() {
  if (lseek(descriptor_.get(), 0, SEEK_SET) != 0) fail_to_write(destination_);
}

void OutputFile::publish() {
  // Network file systems report a full disk only when a file is closed.
  if (close(dup(descriptor_.get())) != 0) fail_to_write(destination_);
  staging_.publish(kStagedName, destination_);
}

}  // namespace mutoscope
