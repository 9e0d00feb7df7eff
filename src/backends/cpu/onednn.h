#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include "core/tensor.h"

namespace mutoscope {

inline dnnl::memory::data_type onednn_type(DType dtype) {
  if (dtype == DType::i8) return dnnl::memory::data_type::s8;
  if (dtype == DType::bf16) return dnnl::memory::data_type::bf16;
  return dtype == DType::f16 ? dnnl::memory::data_type::f16 : dnnl::memory::data_type::f32;
}

// The caller provides each run's scratch memory, which makes a primitive safe to share between threads.
inline dnnl::primitive_attr onednn_attributes(bool accumulate) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (accumulate) {
    dnnl::post_ops sum;
    sum.append_sum();
    attributes.set_post_ops(sum);
  }
  return attributes;
}

// Writes b [depth, columns] as `type` in a layout of oneDNN's, on the calling thread.
void onednn_pack(const dnnl::engine& engine, const Tensor& b, DType type, const dnnl::memory::desc& layout,
                 std::byte* packed);

}  // namespace mutoscope
