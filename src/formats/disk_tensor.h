#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/tensor.h"

// What grows with a video's length waits on disk, so that the memory stays constant.
namespace mutoscope {

// The result is an f32 tensor of zeros that lies in a nameless file beside `output`, or in the temporary folder if that
// is empty. A small one stays in memory. A full disk throws a RunError here, and never later.
Tensor disk_tensor(const Shape& shape, const std::string& output);

// The part of a disk tensor that has been touched counts as memory until this call. The values stay as they are. Any
// view stands for the whole tensor, and any other tensor is left alone.
void drop_pages(const Tensor& tensor);

// This is `copy_elements` in pieces along `axis`, so that neither tensor is ever in memory whole.
void copy_in_pieces(const Tensor& from, const Tensor& to, int axis);

// `take` gets all of the tensor's elements in order, as short contiguous tensors of one axis.
void for_each_piece(const Tensor& tensor, const std::function<void(const Tensor&)>& take);

// The result cuts `axis` into spans that each hold about a megabyte of the tensor, or one index if that is more.
std::vector<Span> pieces_of(const Tensor& tensor, int axis);

}  // namespace mutoscope
