#include "adapters/bank.h"

#include <algorithm>

#include "adapters/patching.h"
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {

struct AdapterBank::Entry {
  struct Reach {
    bool reaches = false;
    std::shared_ptr<SideFactors> factors;  // null if it can only be fused
  };

  std::vector<Applied> patches_on(const std::string& tensor, float strength) const {
    std::vector<Applied> applied;
    if (const auto found = match.patches.find(tensor); found != match.patches.end()) {
      for (const Patch& patch : found->second) applied.push_back({&patch, strength});
    }
    return applied;
  }

  void release() const {
    for (const Reach& reach : weights) {
      if (reach.factors) reach.factors->release();
    }
  }

  Match match;
  File source;
  std::vector<Reach> weights;
};

namespace {

// Adds what a piece takes of a patch: its columns of down, and the rows of up that the two have in common.
void add_tiles(const Piece& piece, const Patch& patch, SideFactors::Outline& outline) {
  const Delta& delta = patch.change.delta;
  const int64_t first_rank = std::ssize(outline.scales);
  const Span ranks{0, delta.first.rank()};
  for (int64_t column = 0; const Span& columns : piece.columns) {
    outline.down.push_back({block_of(as_matrix(delta.first.down), ranks, columns), first_rank, column});
    column += columns.count;
  }
  RowMap of_piece;
  for (const Span& rows : piece.rows)
    of_piece.push_back({rows.start, piece.destination + row_count(of_piece), rows.count});
  for (const auto& [from, to, count] : composed(patch.rows, of_piece))
    outline.up.push_back({block_of(as_matrix(delta.first.up), {from, count}, ranks), to, first_rank});
  outline.scales.insert(outline.scales.end(), ranks.count, delta.scale);
}

// The pieces' downs are stacked, and each up fills its own piece's rows, so that Q, K and V keep their own ranks.
std::shared_ptr<SideFactors> side_factors_of(const AdapterBank::Entry& entry, const Declaration& weight, Ops& ops) {
  SideFactors::Outline outline{entry.source};
  for (const Piece& piece : weight.layout) {
    const std::vector<Applied> patches = entry.patches_on(piece.name, 1);
    if (!all_plain(patches)) return nullptr;
    for (const Applied& applied : patches) add_tiles(piece, *applied.patch, outline);
  }
  return std::make_shared<SideFactors>(ops, weight.shape, std::move(outline));
}

std::vector<PatchedRows> fuse(const WeightSet& weights, Layout layout, const std::vector<AdapterBank::Bound>& fused) {
  std::ranges::sort(layout, {}, &Piece::destination);
  std::vector<PatchedRows> parts;
  for (const Piece& piece : layout) {
    std::vector<Applied> patches;
    for (const auto& [entry, strength] : fused)
      std::ranges::copy(entry->patches_on(piece.name, strength), std::back_inserter(patches));
    const StoredTensor& stored = weights.checkpoint().tensors.at(piece.name);
    if (!all_plain(patches)) {
      parts.push_back(PatchedTensor(weights.ops(), stored.values(), patches).rows_of(piece));
      continue;
    }
    const auto [up, down] = patches.empty() ? Factors() : through_piece(stack(patches, stored.shape), piece);
    parts.push_back({weights.decode_alone(piece), up, down});
  }
  return parts;
}

}  // namespace

AdapterBank::AdapterBank(WeightSet& weights, Mode mode)
    : weights_(weights), mode_(mode), fused_(weights.all().size()) {}

std::shared_ptr<const AdapterBank::Entry> AdapterBank::prepare(const AdapterFile& adapter, Match match) const {
  for (const auto& [tensor, patches] : match.patches) {
    for (const Patch& patch : patches) {
      const Shape& grown = patch.change.delta.padded_shape;
      if (grown.empty() || grown == weights_.checkpoint().tensors.at(tensor).shape) continue;
      throw InputError(concat(adapter.name, ": reshape_weight grows ", quote(tensor), " to the shape ",
                              to_string(grown), " for inputs that this pipeline doesn't have. It can only be baked"));
    }
  }
  auto entry = std::make_shared<Entry>(std::move(match), adapter.source);
  for (const Weight& weight : weights_.all()) {
    const Declaration& declaration = weight.declaration();
    Entry::Reach& reach = entry->weights.emplace_back(std::ranges::any_of(
        declaration.layout, [&](const Piece& piece) { return entry->match.patches.contains(piece.name); }));
    if (reach.reaches && (mode_ == Mode::side_branch || weight.stays_quantized()) &&
        declaration.form == Declaration::Form::matrix && !declaration.transform) {
      reach.factors = side_factors_of(*entry, declaration, weights_.ops());
    }
  }
  return entry;
}

bool AdapterBank::bind(std::vector<Bound> bound) {
  std::erase_if(bound, [](const Bound& one) { return one.strength == 0; });
  if (bound == bound_) return false;
  try {
    for (Weight* weight : attach(bound)) weight->load();
  } catch (...) {
    attach(bound_);  // what is missing loads when it is next used
    throw;
  }
  for (const Bound& old : bound_) {
    if (std::ranges::count(bound, old.entry, &Bound::entry) == 0) old.entry->release();
  }
  bound_ = std::move(bound);
  return true;
}

void AdapterBank::rest() {
  for (const Bound& one : bound_) one.entry->release();
}

AdapterBank::Cost AdapterBank::cost_of(const Entry& entry, bool is_copied) const {
  // The checkpoint's values, their copy, the change, the sum, and what is packed of it.
  constexpr int64_t kCopiesInRebuilding = 5;
  Cost cost;
  for (size_t i = 0; i < entry.weights.size(); ++i) {
    const auto& [reaches, factors] = entry.weights[i];
    const Weight& weight = weights_.all()[i];
    if (factors) cost.resident += factors->bytes(is_copied);
    if (!reaches || factors || !weight.stays_quantized()) continue;
    const int64_t in_f32 = element_count(weight.declaration().shape) * size_of(DType::f32);
    cost.passing = std::max(cost.passing, kCopiesInRebuilding * in_f32);
  }
  return cost;
}

std::vector<Weight*> AdapterBank::attach(const std::vector<Bound>& bound) {
  std::vector<Weight*> stale;
  std::vector<Bound> fused;
  for (size_t i = 0; i < fused_.size(); ++i) {
    Weight& weight = weights_.all()[i];
    fused.clear();
    std::ranges::copy_if(bound, std::back_inserter(fused),
                         [i](const Bound& one) { return one.entry->weights[i].reaches; });
    // A DoRA sees the weight as earlier adapters left it, so if one is fused, all are.
    weight.side_branches.clear();
    if (std::ranges::all_of(fused, [i](const Bound& one) { return one.entry->weights[i].factors != nullptr; })) {
      for (const auto& [entry, strength] : fused) weight.side_branches.push_back({entry->weights[i].factors, strength});
      fused.clear();
    }
    if (fused == fused_[i]) continue;
    if (weight.is_loaded()) stale.push_back(&weight);
    fused_[i] = fused;
    std::vector<File> files(fused.size());
    std::ranges::transform(fused, files.begin(), [](const Bound& one) { return one.entry->source; });
    const auto build = [&weights = weights_, &weight, fused] {
      return fuse(weights, weight.declaration().layout, fused);
    };
    weight.build_with(fused.empty() ? Weight::Builder() : build, std::move(files));
  }
  return stale;
}

}  // namespace mutoscope
