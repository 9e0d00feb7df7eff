#include <algorithm>
#include <cstring>

#include "adapters/error_tally.h"
#include "adapters/match.h"
#include "adapters/tools.h"
#include "adapters/writer.h"
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

const Checkpoint& only_checkpoint(const BaseModel& model) {
  if (model.networks.size() > 1) throw InputError(model.folder->path() + ": has two transformers. Name one's folder");
  return model.checkpoint();
}

// The base's name for each of the tuned checkpoint's tensors, which may have another prefix or spelling.
std::map<std::string, std::string> pair_up(const Checkpoint& base, const ModelNames& names, const Checkpoint& tuned,
                                           const ToolOptions& options) {
  std::map<std::string, std::string> pairs;
  std::vector<std::string> strangers;
  for (const auto& [name, stored] : tuned.tensors) {
    const std::vector<std::string> found =
        base.tensors.contains(name) ? std::vector{name} : names.find(without_prefix(name));
    if (found.size() != 1) {
      strangers.push_back(name);
      continue;
    }
    const StoredTensor& original = base.tensors.at(found[0]);
    if (original.shape != stored.shape) {
      stored.file.refuse(concat(quote(name), " has the shape ", to_string(stored.shape), ", but in the base it has ",
                                to_string(original.shape), ". They are different models"));
    }
    pairs[name] = found[0];
  }
  if (pairs.empty()) throw InputError(concat(tuned.name, ": no name matches the model ", base.name));
  if (strangers.empty()) return pairs;
  const std::string message =
      concat(tuned.name, ": has ", strangers.size(), " tensors that the base lacks: ", first_few(strangers));
  if (!options.allow_unmatched) throw InputError(message + ". Pass --allow-unmatched to go on without them");
  options.note("warning: " + message);
  return pairs;
}

// f32, or absent if nothing changed.
Tensor difference(const StoredTensor& base, const StoredTensor& tuned, const std::string& name) {
  if (base.dtype == tuned.dtype && std::memcmp(base.view().data(), tuned.view().data(), base.bytes()) == 0) return {};
  for (const StoredTensor* stored : {&base, &tuned}) {
    if (is_integer(stored->dtype)) {
      stored->file.refuse(
          concat(quote(name), " changed but is ", name_of(stored->dtype), ". Use f32, f16 or bf16 checkpoints"));
    }
    if (!all_finite(stored->view())) stored->file.refuse(concat(quote(name), " holds NaN or infinity"));
  }
  Tensor change = convert(tuned.view(), DType::f32);
  std::ranges::transform(change.floats(), convert(base.view(), DType::f32).floats(), change.floats().begin(),
                         std::minus());
  return std::ranges::any_of(change.floats(), [](float value) { return value != 0; }) ? change : Tensor();
}

}  // namespace

ToolResult extract(Ops& ops, const BaseModel& base, const BaseModel& tuned, int64_t most_rank,
                   const ToolOptions& options) {
  const Checkpoint& before = only_checkpoint(base);
  const Checkpoint& after = only_checkpoint(tuned);
  const ModelNames names(before);
  const auto pairs = pair_up(before, names, after, options);
  std::vector<std::string> inputs = base.files();
  std::ranges::copy(tuned.files(), std::back_inserter(inputs));
  check_adapter_output(options.output, false, inputs);

  const Dialect dialect = Dialect::named("comfy");
  ErrorTally errors;
  std::vector<OutputLayer> layers;
  for (const auto& [tuned_name, name] : pairs) {
    ops.check_for_stop();
    refuse_if_encoded(before, name);
    refuse_if_encoded(after, tuned_name);
    const Tensor change = difference(before.tensors.at(name), after.tensors.at(tuned_name), tuned_name);
    before.tensors.at(name).drop_pages();
    after.tensors.at(tuned_name).drop_pages();
    if (!change) continue;
    Delta& delta = layers.emplace_back(OutputLayer::for_tensor(names.spell(name, dialect.spelling))).delta;
    const Tensor matrix = as_matrix(change);
    if (name.ends_with(".weight") && std::min(matrix.size(0), matrix.size(1)) > 1) {
      delta.first = errors.take(truncate_matrix(ops, matrix, most_rank), name, change.shape());
    } else {
      delta = {.kind = Delta::Kind::whole, .first = {.down = change}};
    }
  }
  if (layers.empty())
    throw InputError(concat(after.name, ": is the same as ", before.name, ", so there is nothing to extract"));
  return errors.result(std::ssize(layers),
                       write_adapter(options.output, dialect, layers, DType::f32, {{"format", "pt"}}));
}

}  // namespace mutoscope
