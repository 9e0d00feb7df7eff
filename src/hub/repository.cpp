#include "hub/repository.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>

#include "core/text.h"
#include "formats/staging.h"
#include "hub/environment.h"
#include "mutoscope/error.h"

namespace mutoscope::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kTriesToList = 5;
constexpr int kTriesIfCached = 2;
constexpr std::string_view kElsewhere = ". Set HF_HOME or HF_HUB_CACHE to another folder";

// -1 if there is no such file.
int64_t size_on_disk(const fs::path& path) {
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  return error ? -1 : size;
}

fs::path partial_of(const fs::path& blob) { return blob.string() + ".incomplete"; }

std::string prefix_of(const std::string& folder) { return folder.empty() ? "" : folder + "/"; }

std::string first_word_of(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

Descriptor create(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  Descriptor file = Descriptor::open(path, Descriptor::Mode::create);
  if (file) return file;
  throw InputError(
      concat(path.string(), ": can't be written: ", error ? error.message() : system_message(errno), kElsewhere));
}

[[noreturn]] void fail_to_write(const fs::path& path, const std::string& cause) {
  throw RunError(concat(path.string(), ": can't be written: ", cause, ". Make room and run the command again"));
}

}  // namespace

Repository::Repository(const Name& name, Watcher watcher)
    : name_(name), watcher_(std::move(watcher)), root_(cache_root()), why_offline_("HF_HUB_OFFLINE is set") {
  const std::optional<Listing> cached = cached_listing();
  if (!is_offline()) {
    try {
      listing_ = client_.emplace(name, watcher_).list(cached ? kTriesIfCached : kTriesToList);
      return;
    } catch (const InputError& failure) {
      if (!cached) throw;
      client_.reset();
      why_offline_ = concat("the hub gave no listing (", failure.what(), ")");
      watcher_.note(concat("the hub gave no listing of ", name.repository, ", so the cached files are used"));
    }
  }
  if (!cached) {
    throw InputError(concat(name.repository, ": no such folder, and not in the cache, ", root_.string(), ", while ",
                            why_offline_, ". Unset that to download it"));
  }
  listing_ = *cached;
}

std::set<std::string> Repository::list(const std::string& folder) const {
  const std::string prefix = prefix_of(folder);
  std::set<std::string> names;
  for (auto file = files().lower_bound(prefix); file != files().end() && file->first.starts_with(prefix); ++file) {
    if (file->first.find('/', prefix.size()) == std::string::npos) names.insert(file->first.substr(prefix.size()));
  }
  return names;
}

bool Repository::has_folder(const std::string& folder) const {
  const auto first = files().lower_bound(prefix_of(folder));
  return first != files().end() && first->first.starts_with(prefix_of(folder));
}

void Repository::refuse_missing(const std::string& path) const {
  if (is_online()) {
    throw InputError(concat(name(), ": has no ", quote(path), ". Its files are listed at ", endpoint(), "/", name(),
                            "/tree/", name_.revision));
  }
  throw InputError(concat(name(), ": its ", quote(path), " is not in the cache, and ", why_offline_,
                          ". Run the command once online"));
}

bool Repository::is_cached(const std::string& path) const {
  return size_on_disk(root_ / snapshot() / path) == files().at(path).size;
}

int64_t Repository::missing_bytes(const std::string& path) const {
  if (is_cached(path)) return 0;
  const int64_t size = files().at(path).size;
  const int64_t begun = size_on_disk(partial_of(blob_of(path)));
  if (size_on_disk(blob_of(path)) == size) return 0;
  return begun > 0 && begun <= size ? size - begun : size;
}

void Repository::download(const std::string& path, const Progress& progress) {
  if (is_cached(path)) return;
  const Descriptor held = lock(path, progress);
  if (is_cached(path)) return;
  if (size_on_disk(blob_of(path)) != files().at(path).size && !receive(path, progress)) {
    watcher_.note(concat(name(), "/", path, " has the wrong checksum, so it is downloaded again"));
    if (!receive(path, progress)) {
      throw RunError(concat(name(), "/", path, ": came with the wrong checksum twice, and was not kept. ",
                            "Try later, or without the proxy or mirror if you use one"));
    }
  }
  link(path);
}

File Repository::open(const std::string& path) {
  check_room(missing_bytes(path));
  download(path, [](int64_t) {});
  return File::open(root_ / snapshot() / path);
}

std::string Repository::peek(const std::string& path, int64_t from, int64_t until) {
  std::string bytes;
  client_.value().read(listing_, path, from, std::min(until, files().at(path).size),
                       [&bytes](std::string_view more) { bytes += more; });
  return bytes;
}

void Repository::remember() const {
  const fs::path reference = folder() / "refs" / name_.revision;
  if (name_.revision == listing_.commit || first_word_of(reference) == listing_.commit) return;
  try {
    std::error_code ignored;
    fs::create_directories(reference.parent_path(), ignored);
    // It tells backup programs to leave the cache out.
    if (const fs::path tag = root_ / "CACHEDIR.TAG"; !fs::exists(tag, ignored))
      std::ofstream(tag) << "Signature: 8a477f597d28d172789f06886806bc55\n";
    // huggingface_hub takes whatever is in refs for a revision, so it is staged outside.
    const Staging staging(folder());
    if (std::ofstream(staging.folder() + "/ref") << listing_.commit << std::flush)
      staging.publish({{"ref", reference}});
  } catch (const RunError& failure) {
    watcher_.note(failure.what());  // a cache that is complete may be read-only
  }
}

std::optional<Listing> Repository::cached_listing() const {
  Listing listing{is_commit(name_.revision) ? name_.revision : first_word_of(folder() / "refs" / name_.revision)};
  if (!is_commit(listing.commit)) return std::nullopt;
  const fs::path top = folder() / "snapshots" / listing.commit;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(top, error); entry != fs::recursive_directory_iterator();
       entry.increment(error)) {
    if (const int64_t size = size_on_disk(*entry); size >= 0)
      listing.files[entry->path().lexically_relative(top)] = {size};
  }
  return listing.files.empty() ? std::nullopt : std::optional(listing);
}

fs::path Repository::blob_of(const std::string& path) const {
  if (!is_online()) refuse_missing(path);
  if (files().at(path).checksum.empty()) client_->refuse_as_gated();
  return folder() / "blobs" / files().at(path).checksum;
}

// While another process holds it, that one's progress is shown.
Descriptor Repository::lock(const std::string& path, const Progress& progress) const {
  const fs::path blob = blob_of(path);
  Descriptor file = create(root_ / ".locks" / cache_name_of(name()) / (blob.filename().string() + ".lock"));
  while (!file.try_lock()) {
    if (errno != EWOULDBLOCK && errno != EINTR)
      throw InputError(concat(root_.string(), ": files can't be locked there: ", system_message(errno), kElsewhere));
    progress(files().at(path).size - missing_bytes(path));
    watcher_.sleep(0.05);
  }
  return file;
}

bool Repository::receive(const std::string& path, const Progress& progress) {
  const Entry& entry = files().at(path);
  const fs::path partial = partial_of(blob_of(path));
  std::error_code error;
  if (size_on_disk(partial) > entry.size) fs::remove(partial, error);
  const Descriptor file = create(partial);
  const std::unique_ptr<Digest> digest = client_->digest_for(entry);

  int64_t done = 0;
  for (const int64_t begun = size_on_disk(partial); done < begun;) {
    watcher_.check_for_stop();
    std::string piece(std::min(begun - done, int64_t{1} << 20), '\0');
    if (!file.read_at(done, std::as_writable_bytes(std::span(piece)))) break;
    digest->add(piece);
    done += std::ssize(piece);
  }
  client_->read(listing_, path, done, entry.size, [&](std::string_view bytes) {
    if (!file.write_at(done, bytes)) fail_to_write(partial, system_message(errno));
    digest->add(bytes);
    progress(done += std::ssize(bytes));
  });
  if (digest->finish() != entry.checksum) {
    fs::remove(partial, error);
    return false;
  }
  // A blob is trusted from now on, so it must outlast a power cut.
  if (!file.sync()) fail_to_write(partial, system_message(errno));
  if (std::rename(partial.c_str(), blob_of(path).c_str()) != 0) fail_to_write(partial, system_message(errno));
  return true;
}

// Where there are no links, as on exFAT, the blob itself moves into the snapshot.
void Repository::link(const std::string& path) const {
  const fs::path pointer = root_ / snapshot() / path;
  std::error_code error;
  fs::create_directories(pointer.parent_path(), error);
  fs::remove(pointer, error);
  fs::create_symlink(blob_of(path).lexically_relative(pointer.parent_path()), pointer, error);
  if (error == std::errc::operation_not_permitted || error == std::errc::operation_not_supported)
    fs::rename(blob_of(path), pointer, error);
  if (error) fail_to_write(pointer, error.message());
}

std::optional<fs::path> cached_path_of(const Name& name) {
  const fs::path folder = fs::path(cache_root()) / cache_name_of(name.repository);
  const std::string commit = is_commit(name.revision) ? name.revision : first_word_of(folder / "refs" / name.revision);
  return is_commit(commit) ? std::optional(folder / "snapshots" / commit / name.path) : std::nullopt;
}

void check_room(int64_t bytes) {
  std::error_code error;
  fs::path existing = fs::absolute(cache_root(), error);
  while (!fs::exists(existing, error) && existing.has_relative_path()) existing = existing.parent_path();
  const fs::space_info space = fs::space(existing, error);
  if (error || space.capacity == 0 || std::cmp_less_equal(bytes, space.available)) return;
  throw InputError(concat("the download needs ", format_bytes(static_cast<double>(bytes)), " of space, but ",
                          cache_root(), " has only ", format_bytes(static_cast<double>(space.available)),
                          " free. Make room, or set HF_HOME to a folder on a larger disk"));
}

}  // namespace mutoscope::hub
