#include "formats/safetensors.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "formats/json.h"

namespace mutoscope {
namespace {

constexpr size_t kLengthBytes = 8;
constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
constexpr std::string_view kDownloadAgain = ". Download it again";

std::string_view header_of(const File& file) {
  const std::string_view contents = file.contents();
  const bool has_header = contents.size() > kLengthBytes && contents[kLengthBytes] == '{';
  if (!has_header) {
    file.refuse_failed_download();
    if (contents.starts_with("PK\x03\x04")) {
      file.refuse("is a zip archive, as torch.save writes, not safetensors. Use a safetensors version of it");
    }
    if (contents.starts_with("GGUF")) file.refuse("is GGUF, not safetensors. Use a safetensors version of it");
  }
  if (contents.empty()) file.refuse(concat("is empty", kDownloadAgain));
  if (contents.size() < kLengthBytes) file.refuse(concat("is too short to be safetensors", kDownloadAgain));

  uint64_t length = 0;
  std::memcpy(&length, contents.data(), sizeof length);
  if (length > kLongestSafetensorsHeader)
    file.refuse(concat("is not safetensors: it claims a header of ", length, " bytes"));
  if (length > contents.size() - kLengthBytes) file.refuse(concat("is truncated in its header", kDownloadAgain));
  return contents.substr(kLengthBytes, length);
}

// The offset counts from the start of the data.
StoredTensor read_entry(const File& file, const Json& entry) {
  const std::optional<DType> dtype = dtype_from_stored_name(entry["dtype"].string());
  if (!dtype) entry.refuse(concat("has the unsupported type ", quote(entry["dtype"].string())));

  StoredTensor tensor{.file = file, .shape = {}, .dtype = *dtype, .offset = 0};
  // Axes of size 0 are left out of the product, so that the strides of an empty tensor fit too.
  int64_t extent = size_of(*dtype);
  for (const Json& size : entry["shape"].items()) {
    tensor.shape.push_back(size.number() < 0x1p63 ? size.integer(0, kLargest) : kLargest);
    if (__builtin_mul_overflow(extent, std::max<int64_t>(tensor.shape.back(), 1), &extent) || extent == kLargest) {
      entry.refuse("has a shape that overflows 64 bits");
    }
  }

  const Json offsets = entry["data_offsets"];
  if (offsets.size() != 2) offsets.refuse("must hold a start and an end");
  const int64_t begin = offsets.at(0).integer(0, kLargest);
  const int64_t length = offsets.at(1).integer(begin, kLargest) - begin;
  if (length != tensor.bytes()) {
    entry.refuse(concat("has offsets that span ", length, " bytes, but its shape ", to_string(tensor.shape), " needs ",
                        tensor.bytes()));
  }
  tensor.offset = static_cast<size_t>(begin);
  return tensor;
}

size_t end_of_data(const Safetensors& contents) {
  size_t furthest = 0;
  for (const auto& [name, tensor] : contents.tensors) furthest = std::max(furthest, tensor.offset + tensor.bytes());
  return furthest;
}

void check_that_tensors_tile_the_data(const File& file, const Safetensors& contents, size_t data_bytes) {
  std::vector<std::tuple<size_t, size_t, const std::string*>> spans;
  spans.reserve(contents.tensors.size());
  for (const auto& [name, tensor] : contents.tensors)
    spans.emplace_back(tensor.offset, tensor.offset + tensor.bytes(), &name);
  if (const size_t furthest = end_of_data(contents); furthest > data_bytes) {
    file.refuse(concat("is truncated: it holds ", data_bytes, " of ", furthest, " bytes of data", kDownloadAgain));
  }
  std::ranges::sort(spans);
  size_t position = 0;
  for (const auto& [begin, end, name] : spans) {
    if (begin != position) {
      file.refuse(concat("is damaged: the offsets of ", quote(*name),
                         begin < position ? " overlap another tensor's" : " leave a gap", kDownloadAgain));
    }
    position = end;
  }
  if (position < data_bytes) file.refuse(concat("has ", data_bytes - position, " trailing bytes", kDownloadAgain));
}

Safetensors parse_header(const File& file, std::string_view header) {
  Safetensors contents;
  for (const auto& [name, entry] : Json::parse(header, file.name()).members()) {
    if (name != "__metadata__") {
      contents.tensors.emplace(name, read_entry(file, entry));
    } else if (entry) {
      for (const auto& [key, value] : entry.members()) {
        if (value.is_string()) contents.metadata.emplace(key, value.string());
      }
    }
  }
  return contents;
}

}  // namespace

Safetensors read_safetensors(const File& file) {
  const std::string_view header = header_of(file);
  Safetensors contents = parse_header(file, header);
  const size_t data_start = kLengthBytes + header.size();
  check_that_tensors_tile_the_data(file, contents, file.contents().size() - data_start);
  for (auto& [name, tensor] : contents.tensors) tensor.offset += data_start;
  file.finish_reading(0, data_start);
  return contents;
}

Safetensors read_safetensors_head(const File& head,
                                  const std::function<File(size_t, const std::stop_token&)>& open_whole) {
  const std::string_view header = header_of(head);
  Safetensors contents = parse_header(head, header);
  const size_t data_start = kLengthBytes + header.size();
  const size_t data_bytes = end_of_data(contents);
  check_that_tensors_tile_the_data(head, contents, data_bytes);
  const File whole = File::deferred(
      head.name(), [=](const std::stop_token& stop) { return open_whole(data_start + data_bytes, stop); });
  for (auto& [name, tensor] : contents.tensors) {
    tensor.file = whole;
    tensor.offset += data_start;
  }
  return contents;
}

std::string safetensors_header(const std::vector<TensorEntry>& entries, const Metadata& metadata, int64_t least_bytes) {
  nlohmann::json header = nlohmann::json::object();
  if (!metadata.empty()) header["__metadata__"] = metadata;
  int64_t begin = 0;
  for (const TensorEntry& entry : entries) {
    const int64_t end = begin + element_count(entry.shape) * size_of(entry.dtype);
    header[entry.name] = {
        {"dtype", stored_name_of(entry.dtype)}, {"shape", entry.shape}, {"data_offsets", {begin, end}}};
    begin = end;
  }
  std::string text = header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  text.resize(round_up(std::max(std::ssize(text), least_bytes - 8), 8), ' ');  // aligns the data
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

}  // namespace mutoscope
