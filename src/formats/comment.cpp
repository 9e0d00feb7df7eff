#include "formats/comment.h"

#include <libdeflate.h>

#include <cstdio>
#include <fstream>

#include "core/text.h"
#include "formats/chunks.h"
#include "formats/ffmpeg.h"
#include "formats/process.h"
#include "formats/staging.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

constexpr size_t kPngHeaderBytes = 33;
constexpr std::string_view kPngComment("Comment\0", 8);
constexpr std::string_view kGif = "GIF8";
constexpr std::string_view kGifComment = "!\xfe";
constexpr std::string_view kGifLooping = "!\xff";
constexpr std::string_view kMatroska = "\x1a\x45\xdf\xa3";

std::string big_endian(size_t number) {
  std::string bytes;
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(number >> shift);
  return bytes;
}

// A chunk is its length, its type, its data and a checksum.
std::string png_chunk_of(std::string_view comment) {
  const std::string chunk = concat("tEXt", kPngComment, comment);
  return big_endian(chunk.size() - 4) + chunk + big_endian(libdeflate_crc32(0, chunk.data(), chunk.size()));
}

// An extension is two bytes, and then blocks that each start with their length, up to an empty one.
std::string gif_extension_of(std::string_view comment) {
  std::string extension(kGifComment);
  for (size_t at = 0; at < comment.size(); at += 255) {
    const std::string_view block = comment.substr(at, 255);
    extension.append(1, static_cast<char>(block.size())).append(block);
  }
  return extension + '\0';
}

std::string take_gif_extension(std::string_view& bytes) {
  std::string data;
  for (bytes = bytes_from(bytes, 2); !bytes.empty() && bytes[0] != 0;) {
    const size_t length = big_endian_in(bytes.substr(0, 1));
    data += bytes.substr(1, length);
    bytes = bytes_from(bytes, 1 + length);
  }
  bytes = bytes_from(bytes, 1);
  return data;
}

// What follows the header, the palette and the request to loop, which viewers expect to come first.
std::string_view gif_body_of(std::string_view bytes) {
  const size_t flags = big_endian_in(bytes_from(bytes, 10).substr(0, 1));
  bytes = bytes_from(bytes, 13 + (flags & 0x80 ? size_t{6} << (flags & 7) : 0));
  while (bytes.starts_with(kGifLooping)) take_gif_extension(bytes);
  return bytes;
}

std::string comment_in_ffmpeg_metadata(std::string_view text) {
  constexpr std::string_view kKey = "\ncomment=";
  const size_t key = ascii_lowercase(std::string(text)).find(kKey);
  std::string comment;
  if (key == std::string::npos) return comment;
  for (size_t i = key + kKey.size(); i < text.size() && text[i] != '\n'; ++i)
    comment += text[text[i] == '\\' && i + 1 < text.size() ? ++i : i];
  return comment;
}

// ffmpeg gets the file as its standard input, and never sees the name.
std::string read_through_ffmpeg(const File& file, const char* format, const std::stop_token& stop) {
  const std::string arguments = concat("-nostdin -loglevel error -protocol_whitelist file -f ", format,
                                       " -i file:/dev/stdin -f ffmetadata pipe:1");
  File metadata;
  try {
    first_working_ffmpeg(
        [&](const std::string& ffmpeg) { metadata = output_of(command_of(ffmpeg, arguments), file, stop); });
  } catch (const RunError& error) {
    file.refuse(concat("is not a video that can be read: ", error.what()));
  }
  return comment_in_ffmpeg_metadata(metadata.contents());
}

}  // namespace

std::string ffmpeg_metadata_of(std::string_view comment) {
  std::string text = ";FFMETADATA1\ncomment=";
  for (const char c : comment) {
    if (std::string_view("=;#\\\n").find(c) != std::string::npos) text += '\\';
    text += c;
  }
  return text + '\n';
}

void add_comment(const std::string& path, std::string_view comment) {
  const File file = File::open(path);
  const std::string_view bytes = file.contents();
  const std::string_view body = is_png(bytes) ? bytes_from(bytes, kPngHeaderBytes) : gif_body_of(bytes);
  const std::string commented = path + ".commented";
  std::ofstream output(commented, std::ios::binary);
  output << bytes.substr(0, bytes.size() - body.size())
         << (is_png(bytes) ? png_chunk_of(comment) : gif_extension_of(comment));
  constexpr size_t kStep = size_t{4} << 20;  // a long GIF is never held whole
  for (size_t at = bytes.size() - body.size(); at < bytes.size(); at += kStep) {
    output << bytes.substr(at, kStep);
    file.finish_reading(at, kStep);
  }
  output.close();
  if (!output || std::rename(commented.c_str(), path.c_str()) != 0) fail_to_write(path);
}

void overwrite_comment(const std::string& path, std::string_view old_comment, std::string_view comment) {
  const size_t start = File::open(path).contents().find(old_comment);
  if (start == std::string_view::npos) return;
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  if (!(file.seekp(static_cast<std::streamoff>(start)) << comment << std::flush))
    throw RunError(concat(path, ": the metadata can't be written: ", system_message(errno)));
}

std::optional<std::string> read_comment(const File& file, const std::stop_token& stop) {
  const std::string_view bytes = file.contents();
  if (is_png(bytes)) return std::string(png_chunk(bytes, "tEXt", kPngComment).value_or(""));
  if (bytes.starts_with(kMatroska)) return read_through_ffmpeg(file, "matroska", stop);
  if (bytes_from(bytes, 4).starts_with("ftyp")) return read_through_ffmpeg(file, "mov", stop);
  if (!bytes.starts_with(kGif)) return std::nullopt;
  std::string_view body = gif_body_of(bytes);
  return body.starts_with(kGifComment) ? take_gif_extension(body) : "";
}

}  // namespace mutoscope
