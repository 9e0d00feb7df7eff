#include "core/tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>
#include <stdexcept>

#include "core/text.h"
#include "platform/pages.h"

namespace mutoscope {
namespace {

// Small blocks would settle in the holes that large ones leave in malloc's heap, which then grows with every weight
// that is loaded. The sanitizer can only guard blocks that it hands out itself.
#ifdef __SANITIZE_ADDRESS__
constexpr int64_t kLeastMappedBytes = INT64_MAX;
#else
constexpr int64_t kLeastMappedBytes = int64_t{2} << 20;
#endif

constexpr std::align_val_t kAlignment{64};

Shape contiguous_strides(const Shape& shape, int64_t innermost = 1) {
  Shape strides(shape.size());
  for (size_t i = shape.size(); i-- > 0;) {
    strides[i] = innermost;
    innermost *= shape[i];
  }
  return strides;
}

[[noreturn]] void bad_view(std::string_view view, const Shape& shape, const Shape& arguments) {
  throw std::logic_error(concat(view, to_string(arguments), " is impossible on a tensor of ", to_string(shape)));
}

void require_on_host(const Tensor& tensor) {
  if (tensor.place() != Place::host) throw std::logic_error("the host can't read a device's tensor. Download it");
}

// A scalar has no last axis to make a row of.
Tensor host_rows(const Tensor& tensor) {
  require_on_host(tensor);
  return tensor.rank() == 0 ? tensor.unsqueeze(0) : tensor;
}

}  // namespace

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (size_t i = 0; i < shape.size(); ++i) text += (i > 0 ? ", " : "") + std::to_string(shape[i]);
  return text + "]";
}

Tensor::Tensor(std::shared_ptr<std::byte> memory, Shape shape, DType dtype, Place place)
    : memory_(std::move(memory)),
      shape_(std::move(shape)),
      strides_(contiguous_strides(shape_)),
      dtype_(dtype),
      place_(place),
      present_(true) {}

Tensor Tensor::empty(Shape shape, DType dtype) {
  const int64_t bytes = element_count(shape) * size_of(dtype);
  if (bytes >= kLeastMappedBytes) {
    std::byte* pages = map_pages(bytes);
    if (pages == nullptr) throw std::bad_alloc();
    return {{pages, [bytes](std::byte* block) { unmap_pages(block, bytes); }}, std::move(shape), dtype};
  }
  auto* memory = static_cast<std::byte*>(operator new(bytes, kAlignment));
  return {{memory, [](std::byte* block) { operator delete(block, kAlignment); }}, std::move(shape), dtype};
}

Tensor Tensor::zeros(Shape shape, DType dtype) {
  Tensor tensor = empty(std::move(shape), dtype);
  std::memset(tensor.data(), 0, tensor.bytes());
  return tensor;
}

Tensor Tensor::from(std::span<const float> values, Shape shape) {
  const Tensor tensor = empty({std::ssize(values)});
  std::ranges::copy(values, tensor.floats().begin());
  return tensor.reshape(std::move(shape));
}

bool Tensor::is_contiguous() const {
  int64_t expected = 1;
  for (size_t i = shape_.size(); i-- > 0;) {
    if (shape_[i] != 1 && strides_[i] != expected) return count() == 0;
    expected *= shape_[i];
  }
  return true;
}

std::span<float> Tensor::floats() const {
  require_on_host(*this);
  if (dtype_ != DType::f32 || !is_contiguous()) throw std::logic_error("floats() needs a contiguous f32 tensor");
  return {reinterpret_cast<float*>(data()), static_cast<size_t>(count())};
}

int64_t Tensor::row_count() const { return size(-1) == 0 ? 0 : count() / size(-1); }

std::byte* Tensor::row(int64_t index) const {
  int64_t offset = 0;
  for (size_t axis = shape_.size() - 1; axis-- > 1;) {
    offset += index % shape_[axis] * strides_[axis];
    index /= shape_[axis];
  }
  return data() + (offset + index * strides_[0]) * size_of(dtype_);
}

Tensor Tensor::slice(int axis, int64_t start, int64_t stop) const {
  if (start < 0 || start > stop || stop > size(axis)) bad_view("slice", shape_, {axis, start, stop});
  Tensor view = *this;
  view.shape_[position(axis)] = stop - start;
  view.offset_ += start * stride(axis) * size_of(dtype_);
  return view;
}

Tensor Tensor::select(int axis, int64_t index) const {
  Tensor view = slice(axis, index, index + 1);
  const auto at = static_cast<ptrdiff_t>(position(axis));
  view.shape_.erase(view.shape_.begin() + at);
  view.strides_.erase(view.strides_.begin() + at);
  return view;
}

Tensor Tensor::reshape(Shape shape) const {
  if (element_count(shape) != count() || !is_contiguous()) bad_view("reshape", shape_, shape);
  Tensor view = *this;
  view.strides_ = contiguous_strides(shape);
  view.shape_ = std::move(shape);
  return view;
}

Tensor Tensor::unflatten(int axis, const Shape& sizes) const {
  if (element_count(sizes) != size(axis)) bad_view("unflatten", shape_, sizes);
  const Shape strides = contiguous_strides(sizes, stride(axis));
  const auto at = static_cast<ptrdiff_t>(position(axis));
  Tensor view = *this;
  view.shape_.insert(view.shape_.erase(view.shape_.begin() + at), sizes.begin(), sizes.end());
  view.strides_.insert(view.strides_.erase(view.strides_.begin() + at), strides.begin(), strides.end());
  return view;
}

Tensor Tensor::flatten(int axis) const {
  const size_t outer = position(axis);
  Tensor view = *this;
  if (shape_[outer + 1] == 1) {
    view.strides_[outer + 1] = strides_[outer];
  } else if (shape_[outer] > 1 && strides_[outer] != shape_[outer + 1] * strides_[outer + 1]) {
    throw std::invalid_argument("flatten: the axes don't follow each other");
  }
  view.shape_[outer + 1] *= shape_[outer];
  view.shape_.erase(view.shape_.begin() + static_cast<ptrdiff_t>(outer));
  view.strides_.erase(view.strides_.begin() + static_cast<ptrdiff_t>(outer));
  return view;
}

Tensor Tensor::unsqueeze(int axis) const {
  if (axis < 0 || axis > rank()) bad_view("unsqueeze", shape_, {axis});
  Tensor view = *this;
  view.shape_.insert(view.shape_.begin() + axis, 1);
  view.strides_.insert(view.strides_.begin() + axis, 1);
  return view;
}

Tensor Tensor::permute(const std::vector<int>& axes) const {
  if (axes.size() != shape_.size()) bad_view("permute", shape_, Shape(axes.begin(), axes.end()));
  Tensor view = *this;
  for (size_t i = 0; i < axes.size(); ++i) {
    view.shape_[i] = size(axes[i]);
    view.strides_[i] = stride(axes[i]);
  }
  return view;
}

Tensor Tensor::broadcast(const Shape& shape) const {
  if (shape.size() < shape_.size()) bad_view("broadcast", shape_, shape);
  const size_t added = shape.size() - shape_.size();
  Tensor view = *this;
  view.shape_ = shape;
  view.strides_.assign(shape.size(), 0);
  for (size_t i = 0; i < shape_.size(); ++i) {
    if (shape_[i] == shape[added + i]) {
      view.strides_[added + i] = strides_[i];
    } else if (shape_[i] != 1) {
      bad_view("broadcast", shape_, shape);
    }
  }
  return view;
}

Tensor without_repeats(const Tensor& x) {
  Tensor distinct = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.stride(axis) == 0 && x.size(axis) > 1) distinct = distinct.slice(axis, 0, 1);
  }
  return distinct;
}

void copy_elements(const Tensor& from, const Tensor& to) {
  if (from.shape() != to.shape()) bad_view("copy into ", from.shape(), to.shape());
  const Tensor source = host_rows(from);
  const Tensor target = host_rows(to);
  const int64_t width = source.size(-1);
  const int64_t rows = source.row_count();
  const bool same_bits = source.dtype() == target.dtype() && source.stride(-1) == 1 && target.stride(-1) == 1;
  const bool into_floats = target.dtype() == DType::f32 && target.stride(-1) == 1;
  std::vector<float> values(same_bits || into_floats || rows == 0 ? 0 : width);
  for (int64_t row = 0; row < rows; ++row) {
    if (same_bits) {
      std::memmove(target.row(row), source.row(row), width * size_of(source.dtype()));
    } else if (into_floats) {
      widen(source.row(row), source.dtype(), source.stride(-1), width, reinterpret_cast<float*>(target.row(row)));
    } else {
      widen(source.row(row), source.dtype(), source.stride(-1), width, values.data());
      narrow(values.data(), width, target.row(row), target.dtype(), target.stride(-1));
    }
  }
}

Tensor convert(const Tensor& tensor, DType dtype) {
  if (tensor && tensor.is_placeholder()) return Tensor::placeholder(tensor.shape(), dtype);
  Tensor result = Tensor::empty(tensor.shape(), dtype);
  copy_elements(tensor, result);
  return result;
}

Tensor zeros_like(const Tensor& tensor) {
  return tensor.is_placeholder() ? Tensor::placeholder(tensor.shape()) : Tensor::zeros(tensor.shape());
}

bool all_finite(const Tensor& tensor) {
  const Tensor source = host_rows(tensor);
  const int64_t rows = source.row_count();
  std::vector<float> values(rows == 0 ? 0 : source.size(-1));
  for (int64_t row = 0; row < rows; ++row) {
    widen(source.row(row), source.dtype(), source.stride(-1), source.size(-1), values.data());
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return false;
  }
  return true;
}

}  // namespace mutoscope
