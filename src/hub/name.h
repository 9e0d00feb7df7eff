#pragma once

#include <optional>
#include <string>
#include <string_view>

// Models on Hugging Face, and the cache that huggingface_hub keeps them in.
namespace mutoscope::hub {

// owner/name[@revision][/path]
struct Name {
  std::string repository;
  std::string revision;
  std::string path;  // of a file or a folder in it; empty for the top
};

// Nothing if the text is a local path, or more likely a mistyped one.
std::optional<Name> name_in(const std::string& typed);
// Whether it stays inside any folder that it is appended to.
bool is_safe_path(std::string_view path);

// "models--owner--name"
std::string cache_name_of(const std::string& repository);
// For a path into a cached snapshot, "owner/name@commit/path". Otherwise empty.
std::string name_of_cached(const std::string& path);

}  // namespace mutoscope::hub
