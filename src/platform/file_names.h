#pragma once

#include <cstddef>
#include <string>

// These functions add what std::filesystem lacks. A function that fails sets errno.
namespace mutoscope {

// A file's own name, without its folders, has at most this many bytes.
constexpr size_t kLongestFileName = 255;

bool may_read(const std::string& path);
bool may_write(const std::string& path);
bool may_execute(const std::string& path);

// The rename fails with EEXIST if `to` exists.
bool rename_unless_taken(const std::string& from, const std::string& to);

// Only this user can enter the new folder. The result is its path, which is `prefix` and six random characters, or
// empty on failure.
std::string make_unique_folder(const std::string& prefix);

}  // namespace mutoscope
