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

// A text encoder's tensors go by their bare paths, and those that no prompt passes through are left out.
Checkpoint tensors_of(const BaseModel& model, const BaseModel::Network& network) {
  Checkpoint own = network.checkpoint;
  if (network.kind == NetworkKind::text_encoder) {
    for (const auto& [name, stored] : std::exchange(own.tensors, {})) {
      const std::string path = name == "encoder.embed_tokens.weight" ? "shared.weight" : bare_path(name);
      if (is_t5_path(path) || is_gemma_path(path)) own.tensors.emplace(path, stored);
    }
  } else if (is_a_transformer(network.kind)) {
    for (const BaseModel::Network& other : model.networks) {
      if (other.source != network.source) continue;
      for (const auto& [name, stored_name] : other.stored_names) own.tensors.erase(stored_name);
    }
  }
  return own;
}

void require_same_shape(const StoredTensor& base, const StoredTensor& tuned, const std::string& name) {
  if (base.shape == tuned.shape) return;
  tuned.file.refuse(concat(quote(name), " has the shape ", to_string(tuned.shape), ", but in the base it has ",
                           to_string(base.shape), ". They are different models"));
}

// The base's name for each of the tuned checkpoint's tensors, which may have another prefix or spelling.
std::map<std::string, std::string> pair_up(const Checkpoint& base, const ModelNames& names, const Checkpoint& tuned,
                                           const ToolOptions& options) {
  std::map<std::string, std::string> pairs;
  std::vector<std::string> strangers;
  for (const auto& [name, stored] : tuned.tensors) {
    std::vector<std::string> found =
        base.tensors.contains(name) ? std::vector{name} : names.find(split_prefix(name).path);
    if (found.empty()) found = names.find(bare_path(name));
    if (found.empty() && name.ends_with(".inv_freq")) continue;  // Only some forms store a rotation's frequencies.
    if (found.size() != 1) {
      strangers.push_back(name);
      continue;
    }
    require_same_shape(base.tensors.at(found[0]), stored, name);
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
  const Tensor before = base.values();
  const Tensor after = tuned.values();
  if (before.dtype() == after.dtype() && std::memcmp(before.data(), after.data(), before.bytes()) == 0) return {};
  for (const auto& [values, file] : {std::pair(before, base.file), std::pair(after, tuned.file)}) {
    if (is_integer(values.dtype()))
      file.refuse(
          concat(quote(name), " changed but is ", name_of(values.dtype()), ". Use f32, f16 or bf16 checkpoints"));
    if (!all_finite(values)) file.refuse(concat(quote(name), " holds NaN or infinity"));
  }
  Tensor change = convert(after, DType::f32);
  std::ranges::transform(change.floats(), convert(before, DType::f32).floats(), change.floats().begin(), std::minus());
  return std::ranges::any_of(change.floats(), [](float value) { return value != 0; }) ? change : Tensor();
}

// Each fused layer is listed under upstream's name, with the tensors that hold its rows.
using FusedSources = std::map<std::string, std::vector<RowSource>>;

// The checkpoint loses those tensors, since two checkpoints may cut or order them differently.
FusedSources take_fused_layers(Checkpoint& checkpoint, const KnownNames& known) {
  const ModelNames names(checkpoint, known);
  FusedSources fused;
  std::erase_if(checkpoint.tensors, [&](const auto& entry) {
    const auto& [name, stored] = entry;
    const int64_t rows = matrix_shape(stored.shape)[0];
    const auto whole = fused_tensors(names.family(), bare_path(name), rows, Spelling::original);
    if (!whole.empty()) fused[whole[0].name].push_back({stored, upstream_rows(checkpoint, names, name, rows)});
    return !whole.empty();
  });
  return fused;
}

// The result is an f32 copy of a fused layer, in upstream's order.
StoredTensor joined(const std::vector<RowSource>& sources, const std::string& name, const std::stop_token& stop) {
  const StoredTensor& first = sources[0].tensor;
  for (const RowSource& source : sources) {
    if (source.tensor.shape != first.shape || first.shape.size() != 2 ||
        (sources.size() != 3 && source.rows[0].to >= first.shape[0]))
      first.file.refuse(concat("has only some parts of ", quote(name), ", or parts of different shapes"));
    source.tensor.file.prepare(stop);
  }
  const Tensor values = gathered_rows(sources, {first.shape[0] * std::ssize(sources), first.shape[1]});
  const auto fill = [&values](std::byte* to) { std::memcpy(to, values.data(), values.bytes()); };
  return {File::filled(first.file.name(), values.bytes(), fill), values.shape(), DType::f32, 0};
}

// One network of both models.
struct Comparison {
  NetworkKind kind;
  Checkpoint before;
  Checkpoint after;
  std::map<std::string, std::string> pairs;
  FusedSources fused_before;
  FusedSources fused_after;
};

std::vector<Comparison> comparisons_of(const BaseModel& base, const BaseModel& tuned, const ToolOptions& options) {
  if (const bool in_base = base.find(NetworkKind::high_noise) != nullptr;
      in_base != (tuned.find(NetworkKind::high_noise) != nullptr)) {
    throw InputError(concat((in_base ? base : tuned).name, ": has two transformers, but ",
                            (in_base ? tuned : base).name, " has one. Name one's folder"));
  }
  std::vector<Comparison> comparisons;
  for (const BaseModel::Network& network : base.networks) {
    const BaseModel::Network* other = tuned.find(network.kind);
    if (other == nullptr) continue;
    Comparison one{network.kind, tensors_of(base, network), tensors_of(tuned, *other), {}};
    if (one.before.tensors.empty() || one.after.tensors.empty()) continue;
    one.fused_before = take_fused_layers(one.before, options.known_names);
    one.fused_after = take_fused_layers(one.after, options.known_names);
    one.pairs = pair_up(one.before, ModelNames(one.before, options.known_names), one.after, options);
    comparisons.push_back(std::move(one));
  }
  if (comparisons.empty()) throw InputError(concat(tuned.name, ": no name matches the model ", base.name));
  return comparisons;
}

void add_layers(Ops& ops, const Comparison& network, const KnownNames& known, int64_t most_rank, ErrorTally& errors,
                std::vector<OutputLayer>& layers) {
  const ModelNames names(network.before, known);
  const auto add = [&](const std::string& name, const StoredTensor& before, const std::string& tuned_name,
                       const StoredTensor& after) {
    ops.check_for_stop();
    for (const StoredTensor* tensor : {&before, &after}) tensor->file.prepare(ops.stop());
    const Tensor change = difference(before, after, tuned_name);
    before.finish_reading();
    after.finish_reading();
    if (!change) return;
    const std::string spelled =
        network.kind == NetworkKind::text_encoder ? "text_encoder." + name : names.spell(name, Spelling::original);
    Delta& delta = layers.emplace_back(OutputLayer::for_tensor(spelled, network.kind)).delta;
    const Tensor matrix = as_matrix(change);
    if (name.ends_with(".weight") && std::min(matrix.size(0), matrix.size(1)) > 1) {
      delta.first = errors.take(truncate_matrix(ops, matrix, most_rank), name, change.shape());
    } else {
      delta = {.kind = Delta::Kind::whole, .first = {.down = change}};
    }
  };
  for (const auto& [tuned_name, name] : network.pairs)
    add(name, network.before.tensors.at(name), tuned_name, network.after.tensors.at(tuned_name));
  for (const auto& [name, sources] : network.fused_after) {
    if (!network.fused_before.contains(name)) continue;  // Its block's other tensors have been reported.
    const StoredTensor before = joined(network.fused_before.at(name), name, ops.stop());
    const StoredTensor after = joined(sources, name, ops.stop());
    require_same_shape(before, after, name);
    add(name, before, name, after);
  }
}

}  // namespace

ToolResult extract(Ops& ops, const BaseModel& base, const BaseModel& tuned, int64_t most_rank,
                   const ToolOptions& options) {
  const std::vector<Comparison> networks = comparisons_of(base, tuned, options);
  std::vector<std::string> inputs = base.files();
  std::ranges::copy(tuned.files(), std::back_inserter(inputs));
  check_adapter_output(options.output, false, inputs);

  ErrorTally errors;
  std::vector<OutputLayer> layers;
  for (const Comparison& network : networks) add_layers(ops, network, options.known_names, most_rank, errors, layers);
  if (layers.empty())
    throw InputError(concat(tuned.name, ": is the same as ", base.name, ", so there is nothing to extract"));
  return errors.result(std::ssize(layers), write_adapter(options.output, Dialect::named("comfy"), layers, DType::f32,
                                                         {{"format", "pt"}}, [&ops] { ops.check_for_stop(); }));
}

}  // namespace mutoscope
