#include "adapters/bank.h"

#include <algorithm>

#include "adapters/patching.h"
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {

struct AdapterBank::Entry {
  struct Reach {
    bool reaches = false;
    SideBranch branch;  // empty if it can only be fused
  };

  std::vector<Applied> patches_on(const std::string& tensor, float strength) const {
    std::vector<Applied> applied;
    if (const auto found = match.patches.find(tensor); found != match.patches.end()) {
      for (const Patch& patch : found->second) applied.push_back({&patch, strength});
    }
    return applied;
  }

  Match match;
  File source;
  std::vector<Reach> weights;
};

namespace {

// The pieces' downs are stacked, and each up fills its own piece's rows, so that Q, K and V keep their own ranks.
SideBranch side_branch_of(const AdapterBank::Entry& entry, const Declaration& weight, Backend& backend) {
  std::vector<std::pair<const Piece*, Factors>> parts;
  int64_t rank = 0;
  for (const Piece& piece : weight.layout) {
    const std::vector<Applied> patches = entry.patches_on(piece.name, 1);
    if (!all_plain(patches)) return {};
    if (patches.empty()) continue;
    rank += parts.emplace_back(&piece, through_piece(stack(patches, piece.shape), piece)).second.rank();
  }
  const Tensor up = Tensor::zeros({weight.shape[0], rank});
  const Tensor down = Tensor::empty({rank, weight.shape[1]});
  for (int64_t first = 0; const auto& [piece, factors] : parts) {
    const int64_t last = first + factors.rank();
    copy_elements(factors.up,
                  up.slice(0, piece->destination, piece->destination + piece->row_count()).slice(1, first, last));
    copy_elements(factors.down, down.slice(0, first, last));
    first = last;
  }
  return {.down = backend.pack_matrix(down, weight.dtype), .up = backend.pack_matrix(up, weight.dtype)};
}

std::vector<PatchedRows> fuse(const WeightSet& weights, Layout layout, const std::vector<AdapterBank::Bound>& fused) {
  std::ranges::sort(layout, {}, &Piece::destination);
  std::vector<PatchedRows> parts;
  for (const Piece& piece : layout) {
    std::vector<Applied> patches;
    for (const auto& [entry, strength] : fused)
      std::ranges::copy(entry->patches_on(piece.name, strength), std::back_inserter(patches));
    parts.push_back(
        PatchedTensor(weights.ops(), weights.checkpoint().tensors.at(piece.name).values(), patches).rows_of(piece));
  }
  for (const AdapterBank::Bound& one : fused) one.entry->source.drop_pages();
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
        declaration.form == Declaration::Form::matrix) {
      reach.branch = side_branch_of(*entry, declaration, weights_.ops().backend());
      entry->source.drop_pages();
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
  bound_ = std::move(bound);
  return true;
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
    if (std::ranges::all_of(fused, [i](const Bound& one) { return one.entry->weights[i].branch.up != nullptr; })) {
      for (const auto& [entry, strength] : fused)
        weight.side_branches.emplace_back(entry->weights[i].branch).strength = strength;
      fused.clear();
    }
    if (fused == fused_[i]) continue;
    if (weight.is_loaded()) stale.push_back(&weight);
    fused_[i] = fused;
    weight.build_with(fused.empty() ? Weight::Builder() : [&weights = weights_, &weight, fused] {
      return fuse(weights, weight.declaration().layout, fused);
    });
  }
  return stale;
}

}  // namespace mutoscope
