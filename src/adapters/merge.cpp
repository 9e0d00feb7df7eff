// Merging and converting. Both gather the inputs' changes by the tensor that they land on, and write them out again.
#include <algorithm>
#include <filesystem>

#include "adapters/error_tally.h"
#include "adapters/gathered.h"
#include "adapters/training_notes.h"
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

// What the patches add to the tensor, in f32 and in the group's shape.
Tensor dense_sum(Ops& ops, const ChangeGroup& group, std::span<const Applied> patches) {
  const auto depends_on_base = [](const Applied& one) { return one.patch->change.delta.depends_on_base(); };
  const bool uses_base = std::ranges::any_of(patches, depends_on_base);
  Tensor start = Tensor::zeros(group.base != nullptr ? group.base->shape : group.shape);
  if (uses_base) start = group.base != nullptr ? group.base->values() : gathered_rows(group.base_rows, group.shape);
  Tensor sum = padded(apply_in_order(ops, start, patches), group.shape);
  if (uses_base)
    std::ranges::transform(sum.floats(), padded(start, group.shape).floats(), sum.floats().begin(), std::minus());
  return sum;
}

Delta sum_of(Ops& ops, const ChangeGroup& group, int64_t most_rank, ErrorTally& errors) {
  const std::vector<Applied> all = group.applied();
  Delta sum;
  bool any_product = false;
  for (const ChangeGroup::Term& term : group.terms) {
    const Delta& delta = term.patch.change.delta;
    if (delta.depends_on_base() && group.base == nullptr && group.base_rows.empty()) {
      throw InputError(concat(term.adapter->name, ": is ", delta.kind_name(),
                              ", whose delta depends on the base model. Give it with -m"));
    }
    if (!delta.padded_shape.empty()) sum.padded_shape = delta.padded_shape;
    any_product = any_product || delta.kind != Delta::Kind::whole;
  }
  // A limit on the rank covers a matrix's whole delta too, but not a table's.
  if (group.shape.size() < 2 || (!any_product && (most_rank == kAnyRank || group.is_table()))) {
    sum.kind = Delta::Kind::whole;
    sum.first.down = dense_sum(ops, group, all);
    return sum;
  }

  const std::string& name = group.names[0].empty() ? group.layer.path : group.names[0];
  if (!all_plain(all)) {
    sum.first = errors.take(truncate_matrix(ops, as_matrix(dense_sum(ops, group, all)), most_rank), name, group.shape);
  } else if (const Factors stacked = stack(all, group.shape); most_rank == kAnyRank) {
    sum.first = errors.take({stacked}, name, group.shape);
  } else {
    const Truncation truncation = truncate_product(ops, stacked, most_rank);
    sum.first =
        errors.take(stacked.rank() > most_rank ? truncation : Truncation{stacked, truncation.total}, name, group.shape);
  }
  sum.transposed = group.terms[0].patch.change.delta.transposed;
  return sum;
}

// A pair that lands on other rows, or on a part of a fused layer, is that pair with those rows of its up factor.
std::optional<Delta> as_it_is(const ChangeGroup& group) {
  const Patch& patch = group.terms[0].patch;
  Delta delta = patch.change.delta;
  const int64_t rows = matrix_shape(group.shape)[0];
  if (group.terms.size() > 1 || row_count(patch.rows) != rows) return std::nullopt;
  if (patch.rows == same_rows(rows) && fits(delta, group.shape)) return delta;
  if (!delta.is_plain()) return std::nullopt;
  const Tensor up = as_matrix(delta.first.up);
  delta.first.up = Tensor::empty({rows, up.size(1)}, up.dtype());
  copy_rows(patch.rows, up, delta.first.up);
  return delta;
}

std::vector<OutputLayer> layers_of(const Gathered& gathered, Spelling spelling,
                                   const std::function<Delta(const ChangeGroup&)>& delta_of) {
  const Gathered regrouped = gathered.regrouped(spelling);
  std::vector<OutputLayer> layers;
  for (const auto& [key, group] : regrouped.groups)
    layers.emplace_back(group.layer_in(spelling)).delta = delta_of(group);
  return layers;
}

// diffusers reads a known family's file only under the prefixes of these three, and tells the spelling by the prefix.
// It also refuses most alpha tensors, which only kohya's readers need once the scales are in the factors.
Dialect dialect_for_merge(Dialect dialect, const Gathered& gathered, const AdapterFile& first) {
  dialect.spelling = gathered.spelling_of(first);
  for (const char* name : {"comfy", "kohya", "diffusers"}) {
    if (const Dialect plain = Dialect::named(name); plain.prefix == dialect.prefix) dialect.spelling = plain.spelling;
  }
  if (gathered.family != nullptr && !dialect.is_underscored()) {
    if (!dialect.is_folder && (dialect.prefix != "diffusion_model." || dialect.down != ".lora_down.weight"))
      dialect = Dialect::named(dialect.spelling == Spelling::original ? "comfy" : "diffusers");
    dialect.alphas = false;
  }
  // A fused QKV is written stacked, which DiffSynth-Studio's suffixes would deny.
  if (gathered.family != nullptr && !gathered.family->fused.qkv.empty()) {
    const Dialect plain = Dialect::named(dialect.is_underscored() ? "kohya" : "comfy");
    if (dialect.down.find(".default") != std::string::npos)
      std::tie(dialect.down, dialect.up) = std::tie(plain.down, plain.up);
  }
  dialect.alphas = dialect.alphas && dialect.prefix != "transformer.";
  return dialect;
}

// Other tools take a file for each expert, and know no name for one.
std::string unname_lone_expert(std::vector<OutputLayer>& layers) {
  const bool has_high = std::ranges::count(layers, NetworkKind::high_noise, &OutputLayer::network) > 0;
  const bool has_low = std::ranges::count(layers, NetworkKind::low_noise, &OutputLayer::network) > 0;
  if (has_high == has_low) return "";
  for (OutputLayer& layer : layers) {
    if (is_a_transformer(layer.network)) layer.network = NetworkKind::transformer;
  }
  const char* level = has_high ? "high" : "low";
  return concat("it is for the ", level, "-noise expert, which its keys no longer say. Give it with --", level,
                "-noise-lora");
}

void note_limits(const Gathered& gathered, const Dialect& dialect, std::span<const OutputLayer> layers,
                 const ToolOptions& options) {
  if (!gathered.warning.empty()) options.note(gathered.warning);
  if (gathered.family != nullptr && !dialect.holds_every_kind &&
      std::ranges::count(layers, NetworkKind::text_encoder, &OutputLayer::network) > 0) {
    options.note(concat("warning: diffusers' ", gathered.family->name, " pipelines ignore the text encoder's layers"));
  }
}

}  // namespace

ToolResult merge(Ops& ops, const std::vector<WeightedAdapter>& adapters, const std::optional<BaseModel>& model,
                 int64_t most_rank, DType dtype, const ToolOptions& options) {
  // What DoRA adds differs from one expert to the other.
  const bool by_expert = model && std::ranges::any_of(adapters, [](const WeightedAdapter& one) {
                           return std::ranges::any_of(one.adapter.changes, [](const Change& change) {
                             return change.delta.depends_on_base();
                           });
                         });
  const Gathered gathered = Gathered::of(adapters, model, by_expert, options);
  const AdapterFile& first = adapters.at(0).adapter;
  Dialect dialect = Dialect::of(first);
  dialect.is_folder = dialect.is_folder && !std::filesystem::path(options.output).has_extension();
  dialect = dialect_for_merge(dialect, gathered, first);
  check_adapter_output(options.output, dialect.is_folder, files_of(adapters, model));

  ErrorTally errors;
  const auto layers_in = [&](Spelling spelling) {
    errors = {};
    return layers_of(gathered, spelling, [&](const ChangeGroup& group) {
      ops.check_for_stop();
      return sum_of(ops, group, most_rank, errors);
    });
  };
  std::vector<OutputLayer> layers = layers_in(dialect.spelling);
  if (!obstacle_to(dialect, layers).empty()) {
    const std::string wanted = dialect.name;
    const bool dots_known = std::ranges::all_of(layers, &OutputLayer::dots_known);
    dialect = dialect_for_merge(Dialect::named(dots_known ? "comfy" : "kohya"), gathered, first);
    layers = layers_in(dialect.spelling);
    check_adapter_output(options.output, false, files_of(adapters, model));
    options.note(concat("the ", wanted, " dialect can't hold the result, so it is written as ", dialect.name));
  }
  const int64_t tensors = write_adapter(options.output, dialect, layers, dtype, merged_notes(adapters_in(adapters)),
                                        [&] { check_sources(ops, adapters, model); });
  note_limits(gathered, dialect, layers, options);
  return errors.result(std::ssize(layers), tensors);
}

ToolResult convert_adapter(Ops& ops, const AdapterFile& adapter, const std::optional<BaseModel>& model,
                           const std::string& dialect_name, const ToolOptions& options) {
  const Dialect dialect = Dialect::named(dialect_name);
  const std::vector<WeightedAdapter> adapters{{adapter}};
  const Gathered gathered = Gathered::of(adapters, model, false, options);
  check_adapter_output(options.output, dialect.is_folder, files_of(adapters, model));

  ErrorTally errors;
  std::vector<OutputLayer> layers = layers_of(gathered, dialect.spelling, [&](const ChangeGroup& group) {
    std::optional<Delta> delta = as_it_is(group);
    if (!delta) {  // several changes become one, in the type of the first
      delta = sum_of(ops, group, kAnyRank, errors);
      const DType own = group.terms[0].patch.change.delta.first.down.dtype();
      for (Tensor* factor : {&delta->first.up, &delta->first.down}) {
        if (*factor && is_compute_type(own)) *factor = convert(*factor, own);
      }
    }
    return *delta;
  });
  const std::string expert = unname_lone_expert(layers);
  if (const std::string obstacle = obstacle_to(dialect, layers); !obstacle.empty())
    throw InputError(adapter.name + ": " + obstacle);
  const int64_t tensors = write_adapter(options.output, dialect, layers, std::nullopt, converted_notes(adapter),
                                        [&] { check_sources(ops, adapters, model); });
  if (!expert.empty()) options.note(concat(options.output, ": ", expert));
  note_limits(gathered, dialect, layers, options);
  return errors.result(std::ssize(layers), tensors);
}

}  // namespace mutoscope
