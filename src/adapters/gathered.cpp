#include "adapters/gathered.h"

#include <algorithm>
#include <set>

#include "adapters/known_family.h"
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

using Names = std::array<std::string, 2>;

bool names_an_expert(const WeightedAdapter& one) {
  const std::set<NetworkKind> named = networks_named_by(one.adapter);
  return named.contains(NetworkKind::high_noise) || named.contains(NetworkKind::low_noise);
}

bool names_ref(const WeightedAdapter& one) {
  return networks_named_by(one.adapter).contains(NetworkKind::transformer_ref);
}

// A layer that the family's list lacks, such as S2V's, follows the same rules if its dots are known.
Names names_in(const TensorNames& family, const FamilyLayers& layers, const Change& change,
               std::vector<std::string>& unlisted) {
  if (change.style.network == NetworkKind::text_encoder) return {};
  std::string tensor = layers.tensor_of(change);
  if (tensor.empty()) {
    if (unlisted.empty() || unlisted.back() != change.path) unlisted.push_back(change.path);
    if (hides_dots(change.style.prefix, change.path)) return {};
    tensor = concat(bare_path(change.path), ending_of(change.leaf));
  }
  return {family.translate(tensor, Spelling::original), family.translate(tensor, Spelling::diffusers)};
}

std::string key_of(const Change& change, const Names& names) {
  if (!names[0].empty()) return underscored(names[0]);
  const std::string path = underscored(text_encoder_path(change.path));
  return concat(path, path.ends_with("_to_out") ? "_0" : "", underscored(ending_of(change.leaf)));
}

// A LoRA's plain transformer layers go to these networks, once some LoRA's keys tell the transformers apart.
std::vector<NetworkKind> transformers_for(const WeightedAdapter& one, const std::vector<WeightedAdapter>& adapters,
                                          bool by_expert) {
  if (by_expert) return {NetworkKind::high_noise, NetworkKind::low_noise};
  if (!names_ref(one) && std::ranges::any_of(adapters, names_ref))
    return {NetworkKind::transformer, NetworkKind::transformer_ref};
  return {NetworkKind::transformer};
}

void add_change(const WeightedAdapter& one, const Change& change, NetworkKind network, ChangeGroup& group) {
  const Shape shape = change.delta.shape();
  if (!group.terms.empty() && !fits(change.delta, group.shape)) {
    throw InputError(concat(one.adapter.name, ": the layer ", quote(change.path), " has the shape ", to_string(shape),
                            ", but in ", group.terms[0].adapter->name, " it has ", to_string(group.shape),
                            ". They are for different models"));
  }
  const bool dots_known = !hides_dots(change.style.prefix, change.style.path);
  if (group.terms.empty() || (dots_known && !group.layer.dots_known))
    group.layer = {change.path, change.leaf, network, dots_known, change.style};
  if (group.terms.empty() || (shape.size() > group.shape.size() && shape[0] == matrix_shape(group.shape)[0]))
    group.shape = shape;
  group.terms.push_back({{.change = change}, one.strength, &one.adapter});
}

Gathered gather_by_name(const std::vector<WeightedAdapter>& adapters, bool by_expert, const ToolOptions& options) {
  Gathered gathered{.family = common_family_of(adapters_in(adapters), options.known_names)};
  std::optional<FamilyLayers> layers;
  if (gathered.family != nullptr) layers.emplace(*gathered.family);
  std::vector<std::string> unlisted;
  std::vector<ModelMatch> leftovers;
  for (const WeightedAdapter& one : adapters) {
    leftovers.push_back({.unmatched = one.adapter.unknown_keys, .skipped = one.adapter.skipped_keys});
    const std::vector<NetworkKind> transformers = transformers_for(one, adapters, by_expert);
    for (const Change& change : one.adapter.changes) {
      const Names names = layers ? names_in(*gathered.family, *layers, change, unlisted) : Names();
      std::vector networks{change.style.network};
      if (networks[0] == NetworkKind::transformer) networks = transformers;
      for (const NetworkKind network : networks) {
        ChangeGroup& group = gathered.groups[{network, key_of(change, names)}];
        if (!names[0].empty()) group.names = names;
        add_change(one, change, network, group);
      }
    }
  }
  for (auto& [key, group] : gathered.groups) {
    const int64_t rows = matrix_shape(group.shape)[0];
    const bool is_fused = !fused_tensors(gathered.family, group.names[0], rows, Spelling::original).empty();
    for (ChangeGroup::Term& term : group.terms) {
      term.patch.rows = same_rows(rows);
      if (!is_fused) continue;
      const RowMap own = upstream_rows(gathered.family, term.patch.change, gathered.family->fused.head_dim);
      if (group.upstream_rows.empty()) group.upstream_rows = own;
      term.patch.rows = composed(own, inverse(group.upstream_rows));
    }
  }
  report_unmatched(adapters, leftovers, options);
  if (!unlisted.empty()) {
    gathered.warning = concat("warning: ", gathered.family->name, " has no layers named ", first_few(unlisted),
                              ", so other tools may not find them. -m checks the names against a model");
  }
  return gathered;
}

Names names_of(const std::string& tensor, NetworkKind network, const ModelNames& names) {
  if (network != NetworkKind::text_encoder)
    return {names.spell(tensor, Spelling::original), names.spell(tensor, Spelling::diffusers)};
  const std::string name = text_encoder_path(tensor) == tensor ? "text_encoder." + bare_path(tensor) : tensor;
  return {name, name};
}

Gathered gather_by_tensor(const std::vector<WeightedAdapter>& adapters, const BaseModel& model, bool by_expert,
                          const ToolOptions& options) {
  ModelMatcher matcher = model.matcher(options.known_names);
  Gathered gathered{.family = matcher.family()};
  const bool has_both =
      model.find(NetworkKind::transformer) != nullptr && model.find(NetworkKind::transformer_ref) != nullptr;
  by_expert =
      (by_expert && (has_both || matcher.has_two_experts())) || (has_both && std::ranges::any_of(adapters, names_ref));
  std::vector<ModelMatch> matches;
  for (const WeightedAdapter& one : adapters) {
    for (const auto& [kind, match] : matches.emplace_back(matcher.match(one.adapter)).networks) {
      if (!by_expert && (kind == NetworkKind::low_noise || (kind == NetworkKind::transformer_ref && has_both)))
        continue;
      for (const auto& [tensor, patches] : match.patches) {
        NetworkKind network = patches[0].change.style.network;
        if (is_a_transformer(network)) network = by_expert ? kind : NetworkKind::transformer;
        ChangeGroup& group = gathered.groups[{network, tensor}];
        group.layer.network = network;
        group.names = names_of(tensor, network, matcher.of(kind).names());
        group.shape = matcher.of(kind).shape_of(tensor);
        const Checkpoint& checkpoint = model.find(kind)->checkpoint;
        group.base = &checkpoint.tensors.at(tensor);
        group.upstream_rows = upstream_rows(checkpoint, matcher.of(kind).names(), tensor, matrix_shape(group.shape)[0]);
        if (group.terms.empty() && !patches[0].partial) group.layer.source = patches[0].change.style;
        for (const Patch& patch : patches) group.terms.push_back({patch, one.strength, &one.adapter});
      }
    }
  }
  // A change to T5's tied tables lands on both, and is written once.
  if (gathered.groups.contains({NetworkKind::text_encoder, "shared.weight"}))
    gathered.groups.erase({NetworkKind::text_encoder, "encoder.embed_tokens.weight"});
  report_unmatched(adapters, matches, options);
  return gathered;
}

// The parts of one change stay one term, so that the rank doesn't grow.
void add_term(ChangeGroup::Term term, ChangeGroup& group) {
  const auto same = std::ranges::find_if(group.terms, [&term](const ChangeGroup::Term& other) {
    return other.adapter == term.adapter && other.patch.change.style.spelled == term.patch.change.style.spelled;
  });
  if (same == group.terms.end()) return group.terms.push_back(std::move(term));
  std::ranges::copy(same->patch.rows, std::back_inserter(term.patch.rows));
  same->patch.rows = composed(term.patch.rows, same_rows(group.shape[0]));
}

// `to` gets the rows of `from` that lie in `tensor`.
void move_rows(const ChangeGroup& from, const FusedTensor& tensor, const RowMap& moves, ChangeGroup& to) {
  to.layer.network = from.layer.network;
  to.names = {tensor.name, tensor.name};
  to.shape = from.shape;
  to.shape[0] = row_count(tensor.upstream_rows);
  if (from.base != nullptr) to.base_rows.push_back({*from.base, moves});
  for (ChangeGroup::Term term : from.terms) {
    term.patch.rows = composed(term.patch.rows, moves);
    if (!term.patch.rows.empty()) add_term(std::move(term), to);
  }
}

}  // namespace

std::vector<Applied> ChangeGroup::applied() const {
  std::vector<Applied> all;
  all.reserve(terms.size());
  for (const Term& term : terms) all.push_back({&term.patch, term.strength});
  return all;
}

bool ChangeGroup::is_table() const {
  return shape.size() < 2 || shape[0] == 1 ||
         (names[0].empty() ? layer.leaf != Leaf::weight : !names[0].ends_with(".weight"));
}

OutputLayer ChangeGroup::layer_in(Spelling spelling) const {
  if (names[0].empty()) return layer;
  OutputLayer named = OutputLayer::for_tensor(names[static_cast<size_t>(spelling)], layer.network);
  named.source = layer.source;
  return named;
}

Gathered Gathered::of(const std::vector<WeightedAdapter>& adapters, const std::optional<BaseModel>& model,
                      bool by_expert, const ToolOptions& options) {
  by_expert = by_expert || std::ranges::any_of(adapters, names_an_expert);
  return model ? gather_by_tensor(adapters, *model, by_expert, options) : gather_by_name(adapters, by_expert, options);
}

Gathered Gathered::regrouped(Spelling spelling) const {
  Gathered result{.family = family, .warning = warning};
  for (const auto& [key, group] : groups) {
    const std::vector<FusedTensor> tensors =
        fused_tensors(family, group.names[0], matrix_shape(group.shape)[0], spelling);
    if (tensors.empty()) result.groups.emplace(key, group);
    for (const FusedTensor& tensor : tensors) {
      const RowMap moves = composed(group.upstream_rows, inverse(tensor.upstream_rows));
      if (!moves.empty()) move_rows(group, tensor, moves, result.groups[{key.first, tensor.name}]);
    }
  }
  std::erase_if(result.groups, [](const auto& entry) { return entry.second.terms.empty(); });
  for (const auto& [key, group] : result.groups) {
    for (const ChangeGroup::Term& term : group.terms)
      refuse_cut_dora(*term.adapter, term.patch.change, row_count(term.patch.rows));
  }
  return result;
}

Spelling Gathered::spelling_of(const AdapterFile& adapter) const {
  int64_t balance = 0;
  for (const auto& entry : groups) {
    const ChangeGroup& group = entry.second;
    if (group.terms[0].adapter != &adapter) continue;
    const Change& change = group.terms[0].patch.change;
    const auto is_in = [&](Spelling spelling) {
      return underscored(group.layer_in(spelling).path) == underscored(bare_path(change.style.prefix + change.path));
    };
    balance += static_cast<int>(is_in(Spelling::diffusers)) - static_cast<int>(is_in(Spelling::original));
  }
  return balance > 0 ? Spelling::diffusers : Spelling::original;
}

std::vector<const AdapterFile*> adapters_in(const std::vector<WeightedAdapter>& adapters) {
  std::vector<const AdapterFile*> files(adapters.size());
  std::ranges::transform(adapters, files.begin(), [](const WeightedAdapter& one) { return &one.adapter; });
  return files;
}

}  // namespace mutoscope
