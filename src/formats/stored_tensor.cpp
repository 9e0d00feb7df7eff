#include "formats/stored_tensor.h"

#include <algorithm>

#include "core/quantized.h"
#include "core/text.h"

namespace mutoscope {
namespace {

Tensor flat(const StoredTensor& stored) {
  return convert(stored.view(), DType::f32).reshape({element_count(stored.shape)});
}

}  // namespace

Tensor StoredTensor::view() const {
  if (is_encoded())
    file.refuse(concat("is ", scales ? "scaled " : "", name_of(dtype), ", which only a model's weights can be"));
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
  quantized::decode(file.share(offset).get(), dtype, first * width, rows.count(), rows.floats().data());
  const auto [by_row, by_column] = factors();
  for (int64_t row = 0; by_row && row < rows.size(0); ++row) {
    const std::span<float> values = rows[row].floats();
    const float factor = by_row.floats()[first + row];
    for (float& value : values) value *= factor;
    if (by_column) std::ranges::transform(values, by_column.floats(), values.begin(), std::multiplies());
  }
}

std::pair<Tensor, Tensor> StoredTensor::factors() const {
  if (!scales) return {};
  const Tensor by_row = convert(flat(scales->weight).broadcast({shape.at(0)}), DType::f32);
  if (!scales->divisors || !scales->multiplier) return {by_row, {}};
  const Tensor by_column = flat(*scales->divisors);
  const float multiplier = flat(*scales->multiplier).floats()[0];
  for (float& value : by_column.floats()) value = multiplier / value;
  return {by_row, by_column};
}

}  // namespace mutoscope
