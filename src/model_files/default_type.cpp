#include "model_files/default_type.h"

#include "mutoscope/error.h"

namespace mutoscope {
namespace {

bool is_mostly_integers(const Checkpoint& weights) {
  double lead = 0;
  for (const auto& [name, tensor] : weights.tensors)
    lead += static_cast<double>(element_count(tensor.shape)) * (tensor.holds_integers() ? 1 : -1);
  return lead > 0;
}

// The weights that a job doesn't run may be absent. A job that does run them gets the error at that point.
bool has_integer_transformers(const ModelFolder& model) try {
  return is_mostly_integers(model.checkpoint("transformer")) &&
         (!model.has("transformer_2") || is_mostly_integers(model.checkpoint("transformer_2")));
} catch (const InputError&) {
  return false;
}

}  // namespace

Options with_default_type(Options options, const ModelFolder& model) {
  if (options.type == "auto" && has_integer_transformers(model)) options.type = "int8";
  return options;
}

}  // namespace mutoscope
