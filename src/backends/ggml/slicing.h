#pragma once

#include <functional>
#include <vector>

#include "core/tensor.h"

namespace mutoscope::ggml {

using Tensors = std::vector<Tensor>;

// It cuts 0..total-1 into nearly equal spans of at most `most`, or of 1 if that is less. Long spans are multiples of
// 128, which are whole tiles of a matmul, and which start at aligned addresses.
std::vector<Span> spans_of(int64_t total, int64_t most);

inline Tensor slice(const Tensor& x, int axis, Span span) { return x ? x.slice(axis, span.start, span.stop()) : x; }

// It cuts all tensors alike, until the first has at most `most` elements. Its last `whole_axes` axes are never cut,
// and on the others all tensors have the same sizes. Any but the first may be absent.
void for_each_slice(const Tensors& tensors, int whole_axes, int64_t most,
                    const std::function<void(const Tensors&)>& visit);

// The result is the bytes of a contiguous tensor as elements of another type.
Tensor reinterpreted(const Tensor& x, Shape shape, DType dtype);

}  // namespace mutoscope::ggml
