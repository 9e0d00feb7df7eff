#include "engine/inputs.h"

#include <algorithm>

#include "core/text.h"
#include "formats/disk_tensor.h"
#include "mutoscope/error.h"

namespace mutoscope {

Inputs read_inputs(const std::string& path, const std::vector<std::string>& known) {
  if (path.empty()) return {};
  const File file = File::open(path);
  Inputs tensors = read_safetensors(file).tensors;
  std::string names = known[0];
  for (size_t i = 1; i < known.size(); ++i) names += (i + 1 < known.size() ? ", " : " and ") + known[i];
  const Message remedy = message(". {inputs} takes ", names);
  if (tensors.empty()) throw InputError(message(path, ": holds no tensors", remedy));
  for (const auto& [name, tensor] : tensors) {
    if (std::ranges::count(known, name) == 0)
      throw InputError(message(path, ": holds ", quote(name), ", which this model can't use", remedy));
  }
  return tensors;
}

Tensor checked_tensor(const StoredTensor& stored, const std::string& name, const Shape& shape) {
  const auto fits = [](int64_t size, int64_t wanted_size) { return wanted_size < 0 ? size > 0 : size == wanted_size; };
  if (!std::ranges::equal(stored.shape, shape, fits)) {
    std::string described;
    for (const int64_t size : shape) described += size < 0 ? ", any" : concat(", ", size);
    stored.file.refuse(concat(quote(name), " has the shape ", to_string(stored.shape),
                              ", but this model and size need [", described.substr(2), "]"));
  }
  if (!is_compute_type(stored.dtype) && stored.dtype != DType::f64) {
    stored.file.refuse(concat(quote(name), " is ", name_of(stored.dtype), ", but must be f32, f16 or bf16"));
  }
  const Tensor flat = stored.view().reshape({element_count(stored.shape)});
  for (const Span& piece : pieces_of(flat, 0)) {
    if (!all_finite(flat.slice(0, piece.start, piece.stop())))
      stored.file.refuse(concat(quote(name), " holds NaN or infinity"));
    stored.finish_reading();
  }
  return stored.view();
}

Tensor given_tensor(const StoredTensor& stored, const std::string& name, const Shape& shape) {
  Shape batched = shape;
  batched.insert(batched.begin(), 1);
  return checked_tensor(stored, name, batched)[0];
}

}  // namespace mutoscope
