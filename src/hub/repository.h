#pragma once

#include <filesystem>
#include <optional>
#include <set>

#include "formats/file.h"
#include "hub/client.h"
#include "platform/descriptor.h"

namespace mutoscope::hub {

// One commit of a repository, and its folder in the cache. Any number of processes may fill that at once, and so may
// huggingface_hub. Paths are from the repository's top.
class Repository {
 public:
  // Gets how many of the file's bytes are on disk.
  using Progress = std::function<void(int64_t bytes)>;

  // Asks the hub what it holds. Offline, or if there is no answer, it holds what the cache does.
  Repository(const Name& name, Watcher watcher);

  const std::string& name() const { return name_.repository; }
  bool is_online() const { return client_.has_value(); }
  const std::map<std::string, Entry>& files() const { return listing_.files; }
  bool has(const std::string& path) const { return files().contains(path); }
  // The names of the files directly in a folder.
  std::set<std::string> list(const std::string& folder) const;
  bool has_folder(const std::string& folder) const;
  [[noreturn]] void refuse_missing(const std::string& path) const;

  // Where the commit's files are, below the cache's root.
  std::filesystem::path snapshot() const { return cache_name_of(name()) + "/snapshots/" + listing_.commit; }
  bool is_cached(const std::string& path) const;
  int64_t missing_bytes(const std::string& path) const;
  void download(const std::string& path, const Progress& progress);
  // Downloads it first, so it is for small files.
  File open(const std::string& path);
  // Part of a file, which is neither checked nor kept.
  std::string peek(const std::string& path, int64_t from, int64_t until);
  // Makes this commit the one that is used offline.
  void remember() const;

 private:
  std::optional<Listing> cached_listing() const;
  std::filesystem::path folder() const { return root_ / cache_name_of(name()); }
  std::filesystem::path blob_of(const std::string& path) const;
  Descriptor lock(const std::string& path, const Progress& progress) const;
  // Says whether the checksum was right.
  bool receive(const std::string& path, const Progress& progress);
  void link(const std::string& path) const;

  Name name_;
  Watcher watcher_;
  std::filesystem::path root_;
  std::optional<Client> client_;
  std::string why_offline_;
  Listing listing_;
};

// The result is where the name leads in the cached commit, if there is one. No file need be there.
std::optional<std::filesystem::path> cached_path_of(const Name& name);
// Throws an InputError unless the cache has room for so many more.
void check_room(int64_t bytes);

}  // namespace mutoscope::hub
