#pragma once

#include <cstddef>
#include <string>

// What std::filesystem lacks. A function that fails sets errno.
namespace mutoscope {

// A file's own name, without its folders, has at most this many bytes.
constexpr size_t kLongestFileName = 255;

bool may_read(const std::string& path);
bool may_write(const std::string& path);
bool may_execute(const std::string& path);

// It fails with EEXIST if `to` is taken.
bool rename_unless_taken(const std::string& from, const std::string& to);

// Makes a folder that only this user can enter, and returns its path, which is `prefix` and six random characters.
// The path is empty if that fails.
std::string make_unique_folder(const std::string& prefix);

}  // namespace mutoscope
