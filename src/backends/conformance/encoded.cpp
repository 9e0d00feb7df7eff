#include <algorithm>
#include <cstring>
#include <limits>
#include <random>

#include "backends/conformance/checks.h"
#include "core/quantized.h"
#include "core/text.h"

namespace mutoscope::conformance {
namespace {

// Which of the steps of an EncodedPart apply.
struct Form {
  DType dtype;
  int64_t rotation = 1;
  int64_t group = 1;
  DType scale_type = DType::f8_e4m3;
  bool has_top_bits = false;

  std::string name() const {
    return concat(has_top_bits ? "u6" : name_of(dtype), group > 1 ? concat(", groups of ", group) : "",
                  rotation > 1 ? concat(", rotated by ", rotation) : "");
  }
};

std::vector<DType> gguf_types() {
  std::vector<DType> types;
  for (auto type = static_cast<int>(DType::q4_0); type <= static_cast<int>(DType::iq4_xs); ++type)
    types.push_back(static_cast<DType>(type));
  return types;
}

// Any bits will do, and a float's lowest are random enough.
Tensor random_bytes(Trial& t, int64_t rows, int64_t width, uint8_t mask = 0xff, uint8_t set = 0) {
  const Tensor source = t.host({rows, width});
  const Tensor bytes = Tensor::empty({rows, width}, DType::u8);
  for (int64_t i = 0; i < bytes.count(); ++i)
    bytes.data()[i] = (source.data()[4 * i] & std::byte{mask}) | std::byte{set};
  return t.ops.upload(bytes, DType::u8);
}

Tensor group_scales(Trial& t, const Form& form, int64_t rows, int64_t groups) {
  // These masks leave scales of a few powers of 2 around 1.
  if (form.scale_type == DType::f8_e4m3) return random_bytes(t, rows, groups, 0x1f, 0x40);
  if (form.scale_type == DType::f8_e8m0) return random_bytes(t, rows, groups, 0x07, 0x78);
  const Tensor bytes = Tensor::empty({rows, groups * size_of(DType::f32)}, DType::u8);
  std::memcpy(bytes.data(), t.host({rows, groups}, 4).data(), bytes.bytes());
  return t.ops.upload(bytes, DType::u8);
}

EncodedPart random_part(Trial& t, const Form& form, int64_t rows, int64_t width) {
  EncodedPart part{.codes = random_bytes(t, rows, width / block_length_of(form.dtype) * size_of(form.dtype)),
                   .dtype = form.dtype,
                   .scale_type = form.scale_type,
                   .group = form.group,
                   .row_factors = t.f32({rows}),
                   .rotation = form.rotation};
  if (form.has_top_bits) part.top_bits = random_bytes(t, rows, width / 4);
  if (form.dtype == DType::u4) part.levels = t.ops.upload(t.host({form.has_top_bits ? 64 : 16}, 8));
  if (form.group > 1) part.group_scales = group_scales(t, form, rows, width / form.group);
  return part;
}

Tensor product(Trial& t, const Tensor& x, std::span<const EncodedPart> parts) {
  const auto matrix = t.ops.pack_integers(parts, x.size(1), t.type);
  Tensor y = t.f32({x.size(0), matrix->shape[0]});
  t.ops.linear(x, *matrix, {}, y);
  return y;
}

void add_integer_checks(Checks& checks, const std::vector<Form>& forms) {
  for (const Form& form : forms) {
    // The second is a rank's share, which starts and ends within a rotation.
    for (const int64_t skipped : {0, 3}) {
      checks.push_back({concat("linear on stored ", form.name(), skipped > 0 ? ", in part" : ""), true, [=](Trial& t) {
                          const int64_t width = std::max<int64_t>(form.rotation, 48) * 2;
                          std::array parts{random_part(t, form, 250, width), random_part(t, form, 13, width)};
                          for (EncodedPart& part : parts) part.skipped = skipped;
                          return product(t, t.strided({11, width - 2 * skipped}), parts);
                        }});
    }
  }
  // Equal neighbours at the ends of both ranges come closest to overflowing 16 bits.
  checks.push_back({"linear on stored i8, of extremes, zeros, infinity and NaN", true, [](Trial& t) {
                      const Tensor codes = Tensor::empty({2, 128}, DType::u8);
                      std::memset(codes.row(0), 0x7f, 128);
                      std::memset(codes.row(1), 0x80, 128);
                      const Tensor x = Tensor::zeros({5, 128});
                      std::ranges::fill(x[0].floats(), 1);
                      std::ranges::fill(x[1].floats(), -1);
                      x[3].floats()[70] = std::numeric_limits<float>::infinity();
                      x[4].floats()[127] = std::numeric_limits<float>::quiet_NaN();
                      const EncodedPart part{
                          .codes = t.ops.upload(codes, DType::u8), .dtype = DType::i8, .row_factors = t.f32({2})};
                      return product(t, t.ops.upload(x, t.type), std::array{part});
                    }});
}

}  // namespace

void add_encoded_checks(Checks& checks, bool multiplies_integers) {
  const std::vector<Form> integers{
      {DType::i8},       {DType::i8, 4},  {DType::i8, 16},      {DType::i8, 256},
      {DType::i8, 1024}, {DType::i4, 64}, {DType::u4, 256, 16}, {DType::u4, 64, 32, DType::f32, true}};
  std::vector<Form> forms = integers;
  forms.insert(forms.end(),
               {{DType::f8_e4m3}, {DType::f8_e5m2}, {DType::e2m1, 1, 16}, {DType::f8_e4m3, 1, 32, DType::f8_e8m0}});
  for (const DType type : gguf_types()) forms.push_back({type});
  for (const Form& form : forms) {
    checks.push_back({"dequantize " + form.name(), true, [form](Trial& t) {
                        EncodedPart part = random_part(t, form, 5, 1024);
                        part.skipped = 43;
                        part.column_factors = t.f32({501});
                        Tensor y = t.strided({5, 501});
                        t.ops.dequantize(part, y);
                        return y;
                      }});
    checks.back().needs_contract = is_gguf_type(form.dtype);
  }
  if (multiplies_integers) add_integer_checks(checks, integers);
}

// Each type has its scales in another place, so a block is drawn again until its values are ordinary.
EncodedPart random_blocks(Trial& t, DType type, int64_t rows, int64_t width) {
  const Tensor blocks = Tensor::empty({rows * width / block_length_of(type), size_of(type)}, DType::u8);
  std::minstd_rand random(std::bit_cast<uint32_t>(t.host({1}).floats()[0]));
  std::vector<float> values(block_length_of(type));
  const auto is_ordinary = [&values] {
    return std::ranges::all_of(values, [](float value) { return std::abs(value) < 4; }) &&
           std::ranges::any_of(values, [](float value) { return std::abs(value) > 0.5F; });
  };
  for (int64_t block = 0; block < blocks.size(0);) {
    std::generate_n(blocks.row(block), blocks.size(1), [&random] { return static_cast<std::byte>(random() >> 8); });
    quantized::decode(blocks.row(block), type, 0, std::ssize(values), values.data());
    block += is_ordinary() ? 1 : 0;
  }
  return {.codes = t.ops.upload(blocks.reshape({rows, blocks.count() / rows}), DType::u8), .dtype = type};
}

// ggml may round each run of 32 or 256 inputs to 8 bits, which moves a result by up to 1% of the largest.
void add_block_checks(Checks& checks, const Backend& backend) {
  constexpr float kWithRoundedInputs = 0.015F;
  for (const DType type : gguf_types()) {
    if (!backend.multiplies_blocks(type)) continue;
    for (const int64_t tokens : {1, 70}) {
      checks.push_back({concat("linear on ", tokens, " tokens of 3e+06 by blocks of ", name_of(type)), false,
                        [=](Trial& t) {
                          const BlockMatrix matrix({random_blocks(t, type, 67, 512), random_blocks(t, type, 72, 512)},
                                                   t.type);
                          const Tensor x = t.ops.upload(t.host({tokens, 512}, t.type == DType::f16 ? 1 : 3e6F), t.type);
                          Tensor y = t.f32({tokens, 139});
                          t.ops.linear(x, matrix, {}, y);
                          return y;
                        },
                        kWithRoundedInputs});
    }
  }
}

}  // namespace mutoscope::conformance
