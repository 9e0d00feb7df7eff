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

// A layer that the family's list lacks, such as VACE's, follows the same rules if its dots are known.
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
    for (const Change& change : one.adapter.changes) {
      const Names names = layers ? names_in(*gathered.family, *layers, change, unlisted) : Names();
      std::vector networks{change.style.network};
      if (by_expert && networks[0] == NetworkKind::transformer)
        networks = {NetworkKind::high_noise, NetworkKind::low_noise};
      for (const NetworkKind network : networks) {
        ChangeGroup& group = gathered.groups[{network, key_of(change, names)}];
        if (!names[0].empty()) group.names = names;
        add_change(one, change, network, group);
      }
    }
  }
  for (auto& [key, group] : gathered.groups) {
    for (ChangeGroup::Term& term : group.terms) term.patch.rows = {0, matrix_shape(group.shape)[0]};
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
  std::vector<ModelMatch> matches;
  for (const WeightedAdapter& one : adapters) {
    for (const auto& [kind, match] : matches.emplace_back(matcher.match(one.adapter)).networks) {
      if (kind == NetworkKind::low_noise && !by_expert) continue;
      for (const auto& [tensor, patches] : match.patches) {
        NetworkKind network = patches[0].change.style.network;
        if (is_a_transformer(network)) network = by_expert ? kind : NetworkKind::transformer;
        ChangeGroup& group = gathered.groups[{network, tensor}];
        group.layer.network = network;
        group.names = names_of(tensor, network, matcher.of(kind).names());
        group.shape = matcher.of(kind).shape_of(tensor);
        group.base = &model.find(kind)->checkpoint.tensors.at(tensor);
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
