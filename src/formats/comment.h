#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "formats/file.h"

// The comment in a video's or an image's metadata, which is ASCII text.
namespace mutoscope {

// A file of metadata for ffmpeg, which puts it in an MP4 or a WebM. An argument could hold only 128 kB.
std::string ffmpeg_metadata_of(std::string_view comment);
// ffmpeg writes no comment into a GIF or a PNG, so this adds it to the finished file.
void add_comment(const std::string& path, std::string_view comment);
// An MP4 and a WebM hold their comment as it is, with no checksum, so one of the same length can take its place.
void overwrite_comment(const std::string& path, std::string_view old_comment, std::string_view comment);

// Empty if it has none, and nothing if the file is no MP4, WebM, GIF or PNG.
std::optional<std::string> read_comment(const File& file, const std::stop_token& stop);

}  // namespace mutoscope
