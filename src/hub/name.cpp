#include "hub/name.h"

#include <algorithm>
#include <filesystem>

#include "core/text.h"

namespace mutoscope::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCachePrefix = "models--";

// The hub's own rule for either half of a repository's name.
bool is_word(std::string_view word) {
  const auto is_allowed = [](unsigned char c) {
    return (c < 128 && std::isalnum(c) != 0) || c == '-' || c == '_' || c == '.';
  };
  return !word.empty() && word.size() <= 96 && std::ranges::all_of(word, is_allowed) && word[0] != '.' &&
         word[0] != '-' && word.find("--") == std::string::npos && word.find("..") == std::string::npos;
}

bool is_like_a_file(const std::string& name) {
  const std::string ending = ascii_lowercase(fs::path(name).extension());
  return std::ranges::any_of(std::initializer_list<std::string_view>{".safetensors", ".gguf", ".pt", ".pth", ".bin",
                                                                     ".ckpt", ".zst", ".json", ".npz"},
                             [&](std::string_view known) { return ending == known; });
}

// A broken link, or a place that may not be looked into, counts too.
bool is_on_disk(const std::string& path) {
  std::error_code error;
  return fs::symlink_status(path, error).type() != fs::file_type::not_found;
}

}  // namespace

std::optional<Name> name_in(const std::string& typed) {
  const size_t slash = typed.find('/');
  if (slash == std::string::npos || is_on_disk(typed)) return std::nullopt;
  const size_t end = std::min(typed.find('/', slash + 1), typed.size());
  const size_t at = std::min(typed.find('@'), end);
  Name name{typed.substr(0, at), at < end ? typed.substr(at + 1, end - at - 1) : "main",
            typed.substr(std::min(end + 1, typed.size()))};
  if (name.path.ends_with('/')) name.path.pop_back();
  const bool is_valid = at > slash && is_word(typed.substr(0, slash)) && is_word(name.repository.substr(slash + 1)) &&
                        is_word(name.revision) && (name.path.empty() || is_safe_path(name.path));
  if (!is_valid || is_like_a_file(name.repository) || is_on_disk(typed.substr(0, end))) return std::nullopt;
  return name;
}

bool is_safe_path(std::string_view path) {
  if (std::ranges::any_of(path, [](unsigned char c) { return c < ' ' || c == '\x7f' || c == '\\'; })) return false;
  const std::string closed = concat("/", path, "/");
  return std::ranges::all_of(std::initializer_list<std::string_view>{"//", "/./", "/../"},
                             [&](std::string_view step) { return closed.find(step) == std::string::npos; });
}

std::string cache_name_of(const std::string& repository) {
  const size_t slash = repository.find('/');
  return concat(kCachePrefix, repository.substr(0, slash), "--", repository.substr(slash + 1));
}

std::string name_of_cached(const std::string& path) {
  constexpr std::string_view kSnapshots = "/snapshots/";
  const std::string normal = fs::path(path).lexically_normal();
  const size_t snapshots = normal.find(kSnapshots, normal.rfind(kCachePrefix));
  if (snapshots == std::string::npos) return "";
  const std::string folder = fs::path(normal.substr(0, snapshots)).filename();
  const size_t dashes = folder.find("--", kCachePrefix.size());
  if (!folder.starts_with(kCachePrefix) || dashes == std::string::npos) return "";
  std::string name = concat(folder.substr(kCachePrefix.size(), dashes - kCachePrefix.size()), "/",
                            folder.substr(dashes + 2), "@", normal.substr(snapshots + kSnapshots.size()));
  if (name.ends_with('/')) name.pop_back();
  return name;
}

}  // namespace mutoscope::hub
