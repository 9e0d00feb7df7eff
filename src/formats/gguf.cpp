#include "formats/gguf.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "formats/json.h"

namespace mutoscope {
namespace {

constexpr uint64_t kMostAxes = 8;
constexpr uint32_t kString = 8;
constexpr uint32_t kArray = 9;
// A value takes far more memory than its byte in the file.
constexpr uint64_t kMostValues = 1 << 23;

std::optional<DType> type_numbered(uint32_t number) {
  const std::map<uint32_t, DType> types{{0, DType::f32},     {1, DType::f16},     {2, DType::q4_0},  {3, DType::q4_1},
                                        {6, DType::q5_0},    {7, DType::q5_1},    {8, DType::q8_0},  {10, DType::q2_k},
                                        {11, DType::q3_k},   {12, DType::q4_k},   {13, DType::q5_k}, {14, DType::q6_k},
                                        {20, DType::iq4_nl}, {23, DType::iq4_xs}, {24, DType::i8},   {25, DType::i16},
                                        {26, DType::i32},    {27, DType::i64},    {28, DType::f64},  {30, DType::bf16}};
  return types.contains(number) ? std::optional(types.at(number)) : std::nullopt;
}

std::string name_of_unread_type(uint32_t number) {
  const std::map<uint32_t, std::string> names{
      {9, "Q8_1"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"}, {21, "IQ3_S"},
      {22, "IQ2_S"}, {29, "IQ1_M"}, {34, "TQ1_0"},   {35, "TQ2_0"},  {39, "MXFP4"},   {40, "NVFP4"}, {41, "Q1_0"}};
  return names.contains(number) ? names.at(number) : std::to_string(number);
}

// -1 if that is absurd.
int64_t checked_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 1 || __builtin_mul_overflow(count, size, &count) || count > int64_t{1} << 56) return -1;
  }
  return count;
}

class Reader {
 public:
  explicit Reader(const File& file) : file_(file), rest_(file.contents()) {}

  size_t position() const { return file_.contents().size() - rest_.size(); }
  [[noreturn]] void refuse(std::string_view fault) const {
    file_.refuse(concat("is damaged: ", fault, ". Download it again"));
  }

  std::string_view bytes(uint64_t count) {
    if (count > rest_.size()) file_.refuse("is truncated in its header. Download it again");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  template <typename Number>
  Number number() {
    Number value{};
    bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string text() { return std::string(bytes(number<uint64_t>())); }

  nlohmann::json value(uint32_t type, int depth = 0) {
    if (++values_ > kMostValues || depth > 4) refuse("its metadata is absurdly large");
    switch (type) {
      case 0: return number<uint8_t>();
      case 1: return number<int8_t>();
      case 2: return number<uint16_t>();
      case 3: return number<int16_t>();
      case 4: return number<uint32_t>();
      case 5: return number<int32_t>();
      case 6: return number<float>();
      case 7: return number<uint8_t>() != 0;
      case kString: return text();
      case kArray: break;
      case 10: return number<uint64_t>();
      case 11: return number<int64_t>();
      case 12: return number<double>();
      default: refuse(concat("its metadata has the unknown type ", type));
    }
    const auto item_type = number<uint32_t>();
    nlohmann::json items = nlohmann::json::array();
    for (auto count = number<uint64_t>(); count > 0; --count) items.push_back(value(item_type, depth + 1));
    return items;
  }

  // The offset counts from the start of the data.
  StoredTensor tensor(const std::string& name) {
    const auto axes = number<uint32_t>();
    if (axes > kMostAxes) refuse(concat(quote(name), " has ", axes, " axes"));
    Shape shape(axes);
    for (size_t axis = axes; axis > 0; --axis) shape[axis - 1] = number<int64_t>();
    const auto type = number<uint32_t>();
    const std::optional<DType> dtype = type_numbered(type);
    if (!dtype) {
      file_.refuse(concat(quote(name), " has GGUF's type ", name_of_unread_type(type), ", which is not supported. ",
                          "Use a Q2_K to Q6_K, Q4_0 to Q8_0, IQ4_NL, IQ4_XS, F16 or BF16 file"));
    }
    if (checked_count(shape) < 0 || (shape.empty() ? 1 : shape.back()) % block_length_of(*dtype) != 0)
      refuse(concat(quote(name), " is ", name_of(*dtype), " with the shape ", to_string(shape)));
    return {file_, std::move(shape), *dtype, number<uint64_t>()};
  }

 private:
  const File& file_;
  std::string_view rest_;
  uint64_t values_ = 0;
};

// ComfyUI's converter records a shape that it has changed to suit the blocks. stable-diffusion.cpp's, for want of a
// fifth axis, joins a filter's first two, and the bias tells where they part.
void restore_shape(const std::string& name, StoredTensor& tensor, const Safetensors& contents) {
  if (const auto recorded = contents.metadata.find("comfy.gguf.orig_shape." + name);
      recorded != contents.metadata.end()) {
    Shape shape;
    for (const Json& size : Json::parse(recorded->second, tensor.file.name()).items())
      shape.push_back(size.integer(1, INT32_MAX));
    if (shape.empty() || shape.size() > kMostAxes || checked_count(shape) != element_count(tensor.shape))
      tensor.file.refuse(concat("the recorded shape of ", quote(name), " does not fit its data. Download it again"));
    tensor.shape = shape;
  } else if (tensor.shape.size() == 4 && name.ends_with(".weight")) {
    const auto bias = contents.tensors.find(name.substr(0, name.rfind('.')) + ".bias");
    const int64_t out = bias == contents.tensors.end() ? tensor.shape[0] : element_count(bias->second.shape);
    if (out == tensor.shape[0] || tensor.shape[0] % out != 0) return;
    tensor.shape[0] /= out;
    tensor.shape.insert(tensor.shape.begin(), out);
  }
}

}  // namespace

bool is_gguf(const File& file) { return file.contents().starts_with("GGUF"); }

Safetensors read_gguf(const File& file) {
  Reader reader(file);
  reader.bytes(4);
  if (const auto version = reader.number<uint32_t>(); version != 2 && version != 3)
    file.refuse(concat("is GGUF of version ", version, ". Only little-endian versions 2 and 3 are supported"));
  const auto tensor_count = reader.number<uint64_t>();
  Safetensors contents;
  for (auto count = reader.number<uint64_t>(); count > 0; --count) {
    const std::string key = reader.text();
    const auto type = reader.number<uint32_t>();
    contents.metadata[key] = type == kString
                                 ? reader.text()
                                 : reader.value(type).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  for (uint64_t i = 0; i < tensor_count; ++i) {
    const std::string name = reader.text();
    if (!contents.tensors.emplace(name, reader.tensor(name)).second)
      reader.refuse(concat("it has ", quote(name), " twice"));
  }

  const auto alignment = contents.metadata.find("general.alignment");
  const size_t start =
      round_up(static_cast<int64_t>(reader.position()),
               alignment == contents.metadata.end() ? 32 : Json::parse(alignment->second, file.name()).dimension());
  const size_t room = file.contents().size() - std::min(start, file.contents().size());
  for (auto& [name, tensor] : contents.tensors) {
    if (tensor.offset > room || std::cmp_greater(tensor.bytes(), room - tensor.offset))
      file.refuse(concat("is truncated: it lacks the data of ", quote(name), ". Download it again"));
    tensor.offset += start;
    restore_shape(name, tensor, contents);
  }
  file.finish_reading(0, reader.position());
  return contents;
}

}  // namespace mutoscope
