#include "formats/stored_tensor.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/quantized.h"
#include "core/text.h"

namespace mutoscope {
namespace {

int64_t width_of(const StoredTensor& stored) {
  return stored.scales ? stored.scales->width : element_count({stored.shape.begin() + 1, stored.shape.end()});
}

int64_t bytes_of(int64_t codes, DType dtype) { return codes / block_length_of(dtype) * size_of(dtype); }

// Cuts pieces out of the tensors that lie beside a weight, or gives placeholders for them.
struct Cutter {
  // u8 [rows, bytes]
  Tensor bytes(const StoredTensor& stored, const Shape& whole, Span rows, Span bytes) const {
    return block_of(Tensor(reads ? stored.file.share(stored.offset) : nullptr, whole, DType::u8), rows, bytes);
  }

  // f32 [count], where a single stored number stands for all.
  Tensor numbers(const StoredTensor& stored, Span span) const {
    if (!reads) return Tensor::placeholder({span.count});
    const Tensor all = stored.view().reshape({element_count(stored.shape)});
    return convert(all.count() == 1 ? all.broadcast({span.count}) : all.slice(0, span.start, span.stop()), DType::f32);
  }

  // Tiles of 128 rows and 4 scales follow each other. Within one, rows that are 32 apart lie side by side.
  Tensor unswizzled(const StoredTensor& stored, Span rows, Span groups) const {
    const Shape shape{rows.count, groups.count};
    if (!reads) return Tensor::placeholder(shape, DType::u8);
    const std::shared_ptr<std::byte> tiles = stored.file.share(stored.offset);
    Tensor scales = Tensor::empty(shape, DType::u8);
    std::byte* next = scales.data();
    for (int64_t row = rows.start; row < rows.stop(); ++row) {
      const std::byte* first = tiles.get() + row / 128 * 128 * stored.shape[1] + row % 32 * 16 + row % 128 / 32 * 4;
      for (int64_t group = groups.start; group < groups.stop(); ++group) *next++ = first[group / 4 * 512 + group % 4];
    }
    return scales;
  }

  Tensor group_scales(const Scales& scales, const StoredTensor& stored, Span rows, Span covered) const {
    const Span groups{covered.start / scales.group, covered.count / scales.group};
    if (scales.swizzled) return unswizzled(stored, rows, groups);
    const int64_t size = size_of(stored.dtype);
    return bytes(stored, {stored.shape[0], stored.shape[1] * size}, rows, {groups.start * size, groups.count * size});
  }

  // Without a codebook the levels are evenly spaced, with zero in the middle.
  Tensor levels(const Scales& scales, int64_t count) const {
    if (scales.codebook) return numbers(*scales.codebook, {0, count});
    if (!reads) return Tensor::placeholder({count});
    Tensor levels = Tensor::empty({count});
    std::iota(levels.floats().begin(), levels.floats().end(), static_cast<float>(count) / -2);
    return levels;
  }

  // They take in the rotation's factor, which is a power of 2 and so rounds nothing.
  Tensor row_factors(const Scales& scales, Span rows) const {
    if (!scales.weight && scales.rotation == 1) return {};
    if (!reads) return Tensor::placeholder({rows.count});
    Tensor factors = scales.weight ? numbers(*scales.weight, rows) : Tensor::empty({rows.count});
    const float root = std::sqrt(static_cast<float>(scales.rotation));
    for (float& factor : factors.floats()) factor = (scales.weight ? factor : 1) / root;
    return factors;
  }

  Tensor column_factors(const Scales& scales, Span columns) const {
    if (scales.columns) return numbers(*scales.columns, columns);
    if (!scales.divisors || !scales.multiplier) return {};
    Tensor factors = numbers(*scales.divisors, columns);
    if (!reads) return factors;
    const float multiplier = numbers(*scales.multiplier, {0, 1}).floats()[0];
    for (float& factor : factors.floats()) factor = multiplier / factor;
    return factors;
  }

  bool reads;
};

}  // namespace

bool StoredTensor::holds_integers() const {
  return scales && (dtype == DType::i8 || dtype == DType::i4 || dtype == DType::u4 || dtype == DType::u6);
}

std::string StoredTensor::format_name() const {
  if (!scales) return std::string(name_of(dtype));
  const std::string name = scales->format.empty() ? concat("scaled ", name_of(dtype)) : std::string(scales->format);
  return scales->rotation > 1 && !name.starts_with("convrot") ? name + " ConvRot" : name;
}

Tensor StoredTensor::view() const {
  if (is_encoded()) file.refuse(concat("is ", format_name(), ", which only a model's weights can be"));
  return {file.share(offset), shape, dtype};
}

Tensor StoredTensor::values() const {
  if (!is_encoded()) return view();
  Tensor all = Tensor::empty(shape);
  if (all.count() > 0) decode_rows(0, all.reshape({shape.at(0), all.count() / shape[0]}));
  return all;
}

void StoredTensor::decode_rows(int64_t first, const Tensor& rows) const {
  const int64_t width = rows.size(1);
  // GGUF's blocks may straddle rows.
  if (!scales)
    return quantized::decode(file.share(offset).get(), dtype, first * width, rows.count(), rows.floats().data());
  const EncodedPart encoded = part({first, rows.size(0)}, {0, width});
  std::vector<float> values(encoded.codes_in_a_row());
  for (int64_t row = 0; row < rows.size(0); ++row)
    std::ranges::copy(decode_row(encoded, row, width, values), rows[row].floats().begin());
}

EncodedPart StoredTensor::cut(Span rows, Span columns, bool reads) const {
  const Cutter cutter{reads};
  const int64_t unit = std::lcm(block_length_of(dtype), scales ? std::lcm(scales->group, scales->rotation) : 1);
  const int64_t start = columns.start / unit * unit;
  const Span covered{start, round_up(columns.stop(), unit) - start};
  const int64_t width = width_of(*this);
  const auto plane = [&](int64_t first_byte, int64_t bytes) {
    return cutter.bytes(*this, {shape[0], bytes_of(width, dtype)}, rows, {first_byte, bytes});
  };

  // A row of 6-bit codes has all their low nibbles, and then all their top bits.
  EncodedPart part{.dtype = dtype == DType::u6 ? DType::u4 : dtype, .skipped = columns.start - start};
  part.codes = plane(bytes_of(start, part.dtype), bytes_of(covered.count, part.dtype));
  if (dtype == DType::u6) part.top_bits = plane(width / 2 + start / 4, covered.count / 4);
  if (!scales) return part;

  const Span scaled_rows{scales->first_row + rows.start, rows.count};
  if (part.dtype == DType::u4) part.levels = cutter.levels(*scales, dtype == DType::u6 ? 64 : 16);
  if (const std::optional<StoredTensor>& groups = scales->groups) {
    part.group_scales = cutter.group_scales(*scales, *groups, scaled_rows, covered);
    part.scale_type = groups->dtype;
    part.group = scales->group;
  }
  part.row_factors = cutter.row_factors(*scales, scaled_rows);
  part.rotation = scales->rotation;
  part.column_factors = cutter.column_factors(*scales, columns);
  return part;
}

StoredTensor StoredTensor::slice(Span rows) const {
  StoredTensor some = *this;
  some.shape[0] = rows.start;
  some.offset += some.bytes();
  some.shape[0] = rows.count;
  if (scales) {
    Scales own = *scales;
    own.first_row += rows.start;
    some.scales = std::make_shared<const Scales>(std::move(own));
  }
  return some;
}

bool StoredTensor::is_padded_from(const Shape& wanted) const {
  return scales && scales->padding > 1 && wanted.size() == 2 && (!scales->columns || wanted[1] == shape[1]) &&
         wanted[0] <= shape[0] && round_up(wanted[0], scales->padding) == round_up(shape[0], scales->padding) &&
         round_up(wanted[1], scales->padding) == scales->width;
}

int64_t StoredTensor::bytes() const {
  return bytes_of(scales ? shape[0] * scales->width : element_count(shape), dtype);
}

void StoredTensor::finish_reading() const {
  file.finish_reading(offset, bytes());
  if (!scales) return;
  for (const auto* beside : {&scales->weight, &scales->groups, &scales->codebook, &scales->columns, &scales->divisors,
                             &scales->multiplier}) {
    if (*beside) (*beside)->finish_reading();
  }
}

}  // namespace mutoscope
