// Merging and converting. Both gather the inputs' changes by the tensor that they land on, and write them out again.
#include <algorithm>
#include <filesystem>

#include "adapters/error_tally.h"
#include "adapters/patching.h"
#include "adapters/tools.h"
#include "adapters/writer.h"
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

// All the changes to one tensor.
struct Group {
  struct Term {
    Patch patch;
    float strength;
    const AdapterFile* adapter;
  };

  std::vector<Applied> applied() const {
    std::vector<Applied> all;
    all.reserve(terms.size());
    for (const Term& term : terms) all.push_back({&term.patch, term.strength});
    return all;
  }

  OutputLayer layer;  // with no delta yet
  Shape shape;
  Tensor base;  // absent without a model
  std::vector<Term> terms;
};

using Groups = std::map<std::string, Group>;

Groups gather_by_name(const std::vector<WeightedAdapter>& adapters, const ToolOptions& options) {
  Groups groups;
  for (const auto& [adapter, strength] : adapters) {
    for (const Change& change : adapter.changes) {
      const std::string name = underscored(change.path) + (underscored(change.path).ends_with("_to_out") ? "_0" : "");
      Group& group = groups[concat(name, " ", static_cast<int>(change.leaf))];
      const Shape shape = change.delta.shape();
      if (!group.terms.empty() && !fits(change.delta, group.shape)) {
        throw InputError(concat(adapter.name, ": the layer ", quote(change.path), " has the shape ", to_string(shape),
                                ", but in ", group.terms[0].adapter->name, " it has ", to_string(group.shape),
                                ". They are for different models"));
      }
      const bool dots_known = !hides_dots(change.style.prefix, change.style.path);
      if (group.terms.empty() || (dots_known && !group.layer.dots_known))
        group.layer = {change.path, change.leaf, dots_known, change.style};
      if (group.terms.empty() || (shape.size() > group.shape.size() && shape[0] == matrix_shape(group.shape)[0]))
        group.shape = shape;
      group.terms.push_back({{.change = change}, strength, &adapter});
    }
  }
  for (auto& [name, group] : groups) {
    for (Group::Term& term : group.terms) term.patch.rows = {0, matrix_shape(group.shape)[0]};
  }
  std::vector<Match> leftovers(adapters.size());
  std::ranges::transform(adapters, leftovers.begin(), [](const WeightedAdapter& one) {
    return Match{.unmatched = one.adapter.unknown_keys, .skipped = one.adapter.skipped_keys};
  });
  report_unmatched(adapters, leftovers, options);
  return groups;
}

// The spelling that most of an adapter's paths have.
Spelling spelling_of(const Match& match, const ModelNames& names) {
  int64_t balance = 0;
  for (const auto& [tensor, patches] : match.patches) {
    const auto is_in = [&](Spelling spelling) {
      return underscored(OutputLayer::for_tensor(names.spell(tensor, spelling)).path) ==
             underscored(patches[0].change.path);
    };
    balance += static_cast<int>(is_in(Spelling::diffusers)) - static_cast<int>(is_in(Spelling::original));
  }
  return balance > 0 ? Spelling::diffusers : Spelling::original;
}

// The groups, and their names in any dialect.
class Gathered {
 public:
  Gathered(const std::vector<WeightedAdapter>& adapters, const std::optional<BaseModel>& model,
           const ToolOptions& options) {
    if (!model) {
      groups = gather_by_name(adapters, options);
      return;
    }
    Matcher& matcher = matcher_.emplace(model->checkpoint());
    std::vector<Match> matches;
    for (const auto& [adapter, strength] : adapters) {
      const Match& match = matches.emplace_back(matcher.match(adapter, true));
      if (groups.empty()) first_spelling = spelling_of(match, matcher.names());
      for (const auto& [tensor, patches] : match.patches) {
        Group& group = groups[tensor];
        group.shape = matcher.shape_of(tensor);
        const StoredTensor& base = model->checkpoint().tensors.at(tensor);
        group.base = base.is_encoded() ? Tensor() : base.view();
        if (group.terms.empty() && !patches[0].partial) group.layer.source = patches[0].change.style;
        for (const Patch& patch : patches) {
          if (patch.change.delta.depends_on_base()) refuse_if_encoded(model->checkpoint(), tensor);
          group.terms.push_back({patch, strength, &adapter});
        }
      }
    }
    report_unmatched(adapters, matches, options);
  }

  // `deltas` has a group's key for each.
  std::vector<OutputLayer> layers(const std::vector<std::pair<std::string, Delta>>& deltas, Spelling spelling) const {
    std::vector<OutputLayer> layers;
    for (const auto& [key, delta] : deltas) {
      OutputLayer& layer = layers.emplace_back(
          matcher_ ? OutputLayer::for_tensor(matcher_->names().spell(key, spelling)) : groups.at(key).layer);
      layer.source = groups.at(key).layer.source;
      layer.delta = delta;
    }
    return layers;
  }

  Groups groups;
  Spelling first_spelling = Spelling::original;

 private:
  std::optional<Matcher> matcher_;
};

// What the patches add to the tensor, in f32 and in the group's shape.
Tensor dense_sum(Ops& ops, const Group& group, std::span<const Applied> patches) {
  const auto depends_on_base = [](const Applied& one) { return one.patch->change.delta.depends_on_base(); };
  const bool uses_base = std::ranges::any_of(patches, depends_on_base);
  const Tensor start = uses_base ? group.base : Tensor::zeros(group.base ? group.base.shape() : group.shape);
  Tensor sum = padded(apply_in_order(ops, start, patches), group.shape);
  if (uses_base)
    std::ranges::transform(sum.floats(), padded(start, group.shape).floats(), sum.floats().begin(), std::minus());
  return sum;
}

Delta sum_of(Ops& ops, const std::string& key, const Group& group, int64_t most_rank, ErrorTally& errors) {
  const std::vector<Applied> all = group.applied();
  Delta sum;
  bool any_product = false;
  for (const Group::Term& term : group.terms) {
    const Delta& delta = term.patch.change.delta;
    if (delta.depends_on_base() && !group.base) {
      throw InputError(concat(term.adapter->name, ": is ", delta.kind_name(),
                              ", whose delta depends on the base model. Give it with -m"));
    }
    if (!delta.padded_shape.empty()) sum.padded_shape = delta.padded_shape;
    any_product = any_product || delta.kind != Delta::Kind::whole;
  }
  // A limit on the rank covers a matrix's whole delta too, but not a table's.
  const bool is_table = group.shape.size() < 2 || group.shape[0] == 1 || (group.base && !key.ends_with(".weight"));
  if (group.shape.size() < 2 ||
      (!any_product && (most_rank == kAnyRank || is_table || group.layer.leaf != Leaf::weight))) {
    sum.kind = Delta::Kind::whole;
    sum.first.down = dense_sum(ops, group, all);
    return sum;
  }

  const std::string& name = group.base ? key : group.layer.path;
  if (!all_plain(all)) {
    sum.first = errors.take(truncate_matrix(ops, as_matrix(dense_sum(ops, group, all)), most_rank), name, group.shape);
  } else if (const Factors stacked = stack(all, group.shape); most_rank == kAnyRank) {
    sum.first = errors.take({stacked}, name, group.shape);
  } else {
    const Truncation truncation = truncate_product(stacked, most_rank);
    sum.first =
        errors.take(stacked.rank() > most_rank ? truncation : Truncation{stacked, truncation.total}, name, group.shape);
  }
  sum.transposed = group.terms[0].patch.change.delta.transposed;
  return sum;
}

// A `qkv` pair on a split model is that pair with a third of its up factor.
std::optional<Delta> as_it_is(const Group& group) {
  const Patch& patch = group.terms[0].patch;
  Delta delta = patch.change.delta;
  if (group.terms.size() > 1 || patch.rows.count != matrix_shape(group.shape)[0]) return std::nullopt;
  if (!patch.partial) return delta;
  if (!delta.is_plain()) return std::nullopt;
  delta.first.up = delta.first.up.slice(0, patch.rows.start, patch.rows.start + patch.rows.count);
  return delta;
}

}  // namespace

ToolResult merge(Ops& ops, const std::vector<WeightedAdapter>& adapters, const std::optional<BaseModel>& model,
                 int64_t most_rank, DType dtype, const ToolOptions& options) {
  const Gathered gathered(adapters, model, options);
  const AdapterFile& first = adapters.at(0).adapter;
  Dialect dialect = Dialect::of(first);
  dialect.spelling = gathered.first_spelling;
  dialect.is_folder = dialect.is_folder && !std::filesystem::path(options.output).has_extension();
  check_adapter_output(options.output, dialect.is_folder, files_of(adapters, model));

  ErrorTally errors;
  std::vector<std::pair<std::string, Delta>> deltas;
  for (const auto& [key, group] : gathered.groups) {
    ops.check_for_stop();
    deltas.emplace_back(key, sum_of(ops, key, group, most_rank, errors));
  }
  std::vector<OutputLayer> layers = gathered.layers(deltas, dialect.spelling);
  if (!obstacle_to(dialect, layers).empty()) {
    const std::string wanted = dialect.name;
    dialect = Dialect::named(std::ranges::all_of(layers, &OutputLayer::dots_known) ? "comfy" : "kohya");
    layers = gathered.layers(deltas, dialect.spelling);
    check_adapter_output(options.output, false, files_of(adapters, model));
    options.note(concat("the ", wanted, " dialect can't hold the result, so it is written as ", dialect.name));
  }

  Metadata metadata;
  for (const char* key : {"version", "format", "ss_base_model_version", "software"}) {
    if (first.metadata.contains(key)) metadata[key] = first.metadata.at(key);
  }
  return errors.result(std::ssize(layers), write_adapter(options.output, dialect, layers, dtype, metadata));
}

ToolResult convert_adapter(Ops& ops, const AdapterFile& adapter, const std::optional<BaseModel>& model,
                           const std::string& dialect_name, const ToolOptions& options) {
  const Dialect dialect = Dialect::named(dialect_name);
  const std::vector<WeightedAdapter> adapters{{adapter}};
  const Gathered gathered(adapters, model, options);
  check_adapter_output(options.output, dialect.is_folder, files_of(adapters, model));

  ErrorTally errors;
  std::vector<std::pair<std::string, Delta>> deltas;
  for (const auto& [key, group] : gathered.groups) {
    std::optional<Delta> delta = as_it_is(group);
    if (!delta) {  // several changes become one, in the type of the first
      delta = sum_of(ops, key, group, kAnyRank, errors);
      const DType own = group.terms[0].patch.change.delta.first.down.dtype();
      for (Tensor* factor : {&delta->first.up, &delta->first.down}) {
        if (*factor && is_compute_type(own)) *factor = convert(*factor, own);
      }
    }
    deltas.emplace_back(key, *delta);
  }
  const std::vector<OutputLayer> layers = gathered.layers(deltas, dialect.spelling);
  if (const std::string obstacle = obstacle_to(dialect, layers); !obstacle.empty())
    throw InputError(adapter.name + ": " + obstacle);

  // Trigger words and the like stay. The old file's hashes and alpha are no longer true.
  Metadata metadata = adapter.metadata;
  std::erase_if(metadata, [](const auto& entry) {
    return entry.first.starts_with("sshs_") || entry.first == "modelspec.hash_sha256" ||
           entry.first == "ss_network_alpha";
  });
  return errors.result(std::ssize(layers), write_adapter(options.output, dialect, layers, std::nullopt, metadata));
}

}  // namespace mutoscope
