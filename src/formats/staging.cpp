#include "formats/staging.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "core/text.h"
#include "formats/disk_tensor.h"
#include "formats/paths.h"
#include "mutoscope/error.h"
#include "platform/file_names.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStagedName = "output";
constexpr std::string_view kLockName = "lock";
constexpr std::string_view kNewLockName = "unlocked";
constexpr std::string_view kStagingStart = ".mutoscope-partial-";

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

// Some network file systems keep each machine's locks to itself, so the name says whose folder it is.
std::string staging_prefix() { return concat(kStagingStart, digest(host_name()).substr(0, 8), "-"); }

bool is_taken(const std::string& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

// The output has its name by now, so a failure here is no reason to call it lost.
void sync_folder(const fs::path& path) {
  if (const Descriptor folder = Descriptor::open(path, Descriptor::Mode::read); folder) folder.sync();
}

}  // namespace

std::string target_of(const std::string& path) {
  std::error_code error;
  return fs::is_symlink(path, error) ? resolved(path).native() : path;
}

void fail_to_write(const std::string& destination) {
  throw RunError(concat(destination, ": can't be written: ", system_message(errno)));
}

std::string FreeNames::at(int64_t number) const {
  // A long name loses its middle, since its end may hold a PNG's counter.
  constexpr size_t kKept = 100;
  fs::path name(path);
  std::string stem = name.stem();
  if (stem.size() > 2 * kKept) stem.erase(kKept, stem.size() - 2 * kKept);
  return name.replace_filename(concat(stem, number > 1 ? concat("-", number) : "", mark, name.extension().native()));
}

std::string FreeNames::first() const {
  int64_t number = 1;
  while (is_taken(at(number))) ++number;
  return at(number);
}

void Staging::remove_abandoned(const std::string& destination) {
  const std::string prefix = staging_prefix();
  std::error_code error;
  for (fs::directory_iterator entry(resolved(destination).parent_path(), error); entry != fs::directory_iterator();
       entry.increment(error)) {
    if (!entry->path().filename().native().starts_with(prefix)) continue;
    std::error_code ignored;
    for (const std::string_view name : {kLockName, kNewLockName}) {
      const Descriptor lock = Descriptor::open(entry->path() / name, Descriptor::Mode::update);
      if (lock && lock.try_lock()) fs::remove_all(*entry, ignored);
    }
    if (entry->is_directory(ignored)) fs::remove(*entry, ignored);  // Only an empty folder goes this way.
  }
}

bool Staging::is_its_name(std::string_view name) { return name.starts_with(kStagingStart); }

// Until its lock is held, a new folder looks like that of a killed run, so another run may clear it away. A file system
// without locks is no reason to refuse, and its folders are never cleared.
Staging::Staging(const std::string& destination) {
  constexpr int kMostTries = 100;
  for (int tries = 0; tries < kMostTries; ++tries) {
    folder_ = make_unique_folder(resolved(destination).parent_path() / staging_prefix());
    if (folder_.empty()) break;
    const std::string unnamed = fs::path(folder_) / kNewLockName;
    lock_ = Descriptor::open(unnamed, Descriptor::Mode::create, Descriptor::kPrivate);
    if (lock_ && lock_.try_lock() && std::rename(unnamed.c_str(), (fs::path(folder_) / kLockName).c_str()) == 0) return;
    if (errno != ENOENT && errno != EWOULDBLOCK) return;
  }
  fail_to_write(destination);
}

Staging::~Staging() {
  lock_ = Descriptor();  // NFS can't remove a folder that holds an open file
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void Staging::seal(const Move& move, const std::string& original) const {
  const Descriptor file = Descriptor::open(fs::path(folder_) / move.name, Descriptor::Mode::read);
  if (!file) fail_to_write(move.destination);
  file.inherit_permissions(original);
  if (!file.sync()) fail_to_write(move.destination);
}

// All that can take long or fail for want of room comes before the first name changes.
void Staging::publish(const std::vector<Move>& moves) const {
  for (const Move& move : moves) seal(move, move.destination);
  for (const auto& [name, destination] : moves) {
    if (std::rename((fs::path(folder_) / name).c_str(), resolved(destination).c_str()) != 0) fail_to_write(destination);
  }
  sync_folder(fs::path(folder_).parent_path());
}

bool Staging::publish_if_free(const std::vector<Move>& moves, const std::string& original) const {
  if (std::ranges::any_of(moves, is_taken, &Move::destination)) return false;
  for (const Move& move : moves) seal(move, original);
  for (const Move& move : moves) {
    if (rename_unless_taken(fs::path(folder_) / move.name, move.destination)) continue;
    // Of two runs that race, the one that gets the first place gets all.
    if (errno == EEXIST && &move == moves.data()) return false;
    fail_to_write(move.destination);
  }
  sync_folder(fs::path(folder_).parent_path());
  return true;
}

std::string Staging::publish(const std::string& name, const FreeNames& names) const {
  int64_t number = 1;
  while (!publish_if_free({{name, names.at(number)}}, names.original)) ++number;
  return names.at(number);
}

void check_replaceable(const std::string& destination, std::span<const std::string> inputs) {
  std::error_code error;
  const fs::path path = resolved(destination);
  if (!fs::exists(path, error)) return;
  if (!is_file(path)) refuse_output(destination, "it is a folder or a device");
  if (!may_write(path)) refuse_output(destination, system_message(errno));
  for (const std::string& input : inputs) {
    if (fs::equivalent(path, input, error)) refuse_output(destination, "it is one of the inputs");
  }
}

void check_writable(const std::string& destination, int64_t bytes, std::span<const std::string> inputs) {
  const auto refuse = [&destination](std::string_view cause) { refuse_output(destination, cause); };
  const fs::path path = resolved(destination);
  std::error_code error;
  if (destination.ends_with('/')) refuse("it names a folder");
  if (path.filename().native().size() > kLongestFileName) refuse("the name is too long");
  if (!is_folder(path.parent_path())) refuse("its folder does not exist");
  check_replaceable(destination, inputs);
  Staging::remove_abandoned(destination);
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

void OutputFolder::add_folder(const std::string& name) const {
  std::error_code error;
  fs::create_directories(fs::path(staging_.folder()) / kStagedName / name, error);
  if (error) throw RunError(concat(destination_, ": can't be written: ", error.message()));
}

void OutputFolder::publish() const {
  std::error_code error;
  for (const auto& entry : fs::recursive_directory_iterator(fs::path(staging_.folder()) / kStagedName, error)) {
    if (is_folder(entry)) sync_folder(entry);
  }
  staging_.publish({{kStagedName, destination_}});
}

OutputFile::OutputFile(std::string destination) : destination_(std::move(destination)), staging_(destination_) {
  const fs::path staged = fs::path(staging_.folder()) / kStagedName;
  descriptor_ = Descriptor::open(staged, Descriptor::Mode::create);
  if (!descriptor_) fail_to_write(destination_);
}

void OutputFile::write(std::string_view bytes) {
  constexpr size_t kBatch = size_t{16} << 20;
  if (!descriptor_.write_at(position_, bytes)) fail_to_write(destination_);
  position_ += bytes.size();
  if (position_ < sent_ + kBatch) return;
  // The disk works while the rest is computed. Waiting for the batch before leaves little for the last sync, which no
  // signal could cut short.
  if (!descriptor_.write_back_from(std::exchange(sent_, position_))) fail_to_write(destination_);
}

void OutputFile::write(const Tensor& tensor) {
  for_each_piece(tensor, [this](const Tensor& piece) { write(bytes_of(piece)); });
}

void OutputFile::set_permissions(unsigned bits) {
  if (!descriptor_.narrow_permissions(bits)) fail_to_write(destination_);
}

void OutputFile::rewind() { position_ = 0; }

void OutputFile::publish() {
  if (!descriptor_.sync()) fail_to_write(destination_);  // only the descriptor that wrote is sure to hear of a failure
  staging_.publish({{kStagedName, destination_}});
}

std::string OutputFile::publish(const FreeNames& names) {
  if (!descriptor_.sync()) fail_to_write(destination_);
  return staging_.publish(kStagedName, names);
}

std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.reshape({tensor.count()}).data()), static_cast<size_t>(tensor.bytes())};
}

}  // namespace mutoscope
