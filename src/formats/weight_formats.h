#pragma once

#include <array>
#include <string_view>

#include "core/dtype.h"

// The packings of weights in safetensors files. GGUF's are types of their own, in core/dtype.h.
namespace mutoscope {

// One of ComfyUI's formats. It says which of the steps of an EncodedPart apply, and where their numbers are.
struct WeightFormat {
  std::string_view name;
  DType codes;
  // The tensor with one scale, or one for each row.
  std::string_view row_scales;
  // The tensor with a scale for each `group` columns. Unless they are swizzled, the layer may state another group.
  std::string_view group_scales;
  DType scale_type = DType::f8_e4m3;
  int64_t group = 1;
  bool swizzled = false;
  // Any other format is rotated if its layer says so.
  bool always_rotated = false;
};

constexpr auto kWeightFormats = std::to_array<WeightFormat>({
    {.name = "float8_e4m3fn", .codes = DType::f8_e4m3, .row_scales = "weight_scale"},
    {.name = "float8_e5m2", .codes = DType::f8_e5m2, .row_scales = "weight_scale"},
    {.name = "int8_tensorwise", .codes = DType::i8, .row_scales = "weight_scale"},
    {.name = "nvfp4",
     .codes = DType::e2m1,
     .row_scales = "weight_scale_2",
     .group_scales = "weight_scale",
     .group = 16,
     .swizzled = true},
    {.name = "mxfp8",
     .codes = DType::f8_e4m3,
     .group_scales = "weight_scale",
     .scale_type = DType::f8_e8m0,
     .group = 32,
     .swizzled = true},
    {.name = "convrot_w4a4", .codes = DType::i4, .row_scales = "weight_scale", .always_rotated = true},
    {.name = "asym_w4a8_int8",
     .codes = DType::u4,
     .row_scales = "weight_s_channel",
     .group_scales = "weight_s_rel",
     .group = 16,
     .always_rotated = true},
    {.name = "w6a8_int8",
     .codes = DType::u6,
     .row_scales = "weight_s_channel",
     .group_scales = "weight_s_rel",
     .group = 16,
     .always_rotated = true},
});

// A packing that is not read, and how one of its tensors' names ends. The first that a file has names it.
struct ForeignPacking {
  std::string_view ending;
  std::string_view name;
};

constexpr auto kForeignPackings = std::to_array<ForeignPacking>({
    {".weight._data", "quanto"},
    {".weight._data._data", "quanto"},
    {".weight.absmax", "bitsandbytes' NF4 or FP4"},
    {".SCB", "bitsandbytes' int8"},
    {"._weight_qdata", "torchao"},
    {".wscales", "Nunchaku's SVDQuant"},
    {".qweight", "GPTQ or AWQ"},
    {".W_q", "HQQ"},
    {".weight_packed", "compressed-tensors"},
    {".weight_scale_inv", "fp8 with a scale for each tile"},
    {".weight_correction", "comfy-kitchen's W4A8 with a correction"},
    {".weight_zero_point", "integers with a zero point"},
    {".zero_point", "SDNQ"},
    {".biases", "MLX"},
});

}  // namespace mutoscope
