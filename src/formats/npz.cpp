#include "formats/npz.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/text.h"
#include "formats/zip.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMostArrayAxes = 16;

std::string_view without_leading(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// The header reads {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }. This gives all that follows a key.
std::string_view after_key(std::string_view header, std::string_view key) {
  const size_t at = header.find(concat("'", key, "':"));
  return at == std::string_view::npos ? "" : without_leading(header.substr(at + key.size() + 3), " ");
}

std::optional<Shape> parse_shape(std::string_view text) {
  if (!text.starts_with('(')) return std::nullopt;
  Shape shape;
  for (text.remove_prefix(1); !text.starts_with(')'); text = without_leading(text, "L, ")) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), shape.emplace_back());
    if (error != std::errc() || shape.back() < 0 || shape.size() > kMostArrayAxes) return std::nullopt;
    text = {end, text.end()};
  }
  return shape;
}

std::optional<DType> parse_type(std::string_view text) {
  if (text.starts_with("'<f2'")) return DType::f16;
  if (text.starts_with("'<f4'")) return DType::f32;
  if (text.starts_with("'<f8'")) return DType::f64;
  return std::nullopt;
}

}  // namespace

Tensor read_npz(const File& file, const std::string& name) {
  if (!Zip::starts(file)) {
    file.refuse_failed_download();
    file.refuse("is not an .npz archive. Download it again, or save it with numpy.savez");
  }
  const Zip zip(file);
  if (!zip.entries().contains(name + ".npy"))
    file.refuse(concat("has no array named ", quote(name), ". Check that it is the right file"));
  // The f32 result may be twice as large, and is held as well.
  const Zip::Part part = zip.open(name + ".npy", available_memory() / 4);
  const auto expect = [&](bool holds, std::string_view fault) {
    if (!holds) file.refuse(concat("is damaged: ", quote(name), " ", fault, ". Download it again"));
  };

  const std::string_view bytes = part.contents();
  expect(bytes.size() >= 12 && bytes.starts_with(kMagic), "is not an array");
  const size_t header_start = bytes[kMagic.size()] == 1 ? 10 : 12;
  size_t header_size = 0;
  std::memcpy(&header_size, &bytes[8], header_start - 8);
  expect(header_size <= bytes.size() - header_start, "is cut short in its header");
  const std::string_view header = bytes.substr(header_start, header_size);
  const size_t data_start = header_start + header_size;

  const std::string_view type = after_key(header, "descr");
  const std::optional<DType> dtype = parse_type(type);
  if (!dtype) {
    file.refuse(concat(quote(name), " has the type ", quote(without_leading(type.substr(0, type.find("',")), "'")),
                       ". Save it as little-endian float16, float32 or float64"));
  }
  std::optional<Shape> shape = parse_shape(after_key(header, "shape"));
  expect(shape.has_value(), "has no shape");
  int64_t extent = sizeof(double);
  for (const int64_t size : *shape)
    expect(!__builtin_mul_overflow(extent, std::max<int64_t>(size, 1), &extent), "has a shape that overflows 64 bits");
  expect(std::cmp_equal(element_count(*shape) * size_of(*dtype), bytes.size() - data_start),
         concat("doesn't have the data for its shape ", to_string(*shape)));

  std::vector<int> axes(shape->size());
  std::iota(axes.begin(), axes.end(), 0);
  if (after_key(header, "fortran_order").starts_with("True")) {
    std::ranges::reverse(*shape);
    std::ranges::reverse(axes);
  }
  Tensor values = convert(Tensor(part.file.share(part.offset + data_start), *shape, *dtype).permute(axes), DType::f32);
  part.file.finish_reading(part.offset, part.size);
  return values;
}

}  // namespace mutoscope
