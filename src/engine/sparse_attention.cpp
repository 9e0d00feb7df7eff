#include "engine/sparse_attention.h"

#include <cmath>

#include "settings/message.h"

namespace mutoscope {

Sparsity resolve_sparsity(Request& request, const Ops& ops, const NoteSink& note) {
  constexpr double kDefaultError = 0.05;  // docs/attention.md says how it was chosen.
  const bool has_details = request.attention_error || request.attention_density || request.attention_blocks;
  if (request.attention == "dense" && has_details) {
    throw InputError(
        message("{attention_error}, {attention_density} and {attention_blocks} are for sparse attention, "
                "but {attention} is dense"));
  }
  if (request.attention_error && request.attention_density)
    throw InputError(message("{attention_error} chooses the density, so it can't be given with {attention_density}"));
  if (request.attention != "sparse" && !has_details) return {};

  request.attention = "sparse";
  if (!request.attention_density) request.attention_error = request.attention_error.value_or(kDefaultError);
  if (!request.attention_blocks) request.attention_blocks = request.attention_error ? "regrouped" : "consecutive";
  if (!ops.backend().skips_blocks())
    note(concat("the ", ops.backend().name(),
                " back end runs attention densely, unless the model was trained with sparse attention"));
  return {request.attention_error, request.attention_density.value_or(1), request.attention_blocks == "regrouped"};
}

SparseTally take_tally_of_all(Ops& ops, const Ranks& ranks) {
  // Each rank fills its own row, so that one sum gives them all.
  const SparseTally own = ops.take_sparse_tally();
  const Tensor rows = Tensor::zeros({ranks.count(), 4});
  std::ranges::transform(std::array{own.heads, own.densities, own.squared_errors, own.worst_error},
                         rows[ranks.rank()].floats().begin(), [](double value) { return static_cast<float>(value); });
  ranks.everyone().sum(rows);
  SparseTally all;
  for (int rank = 0; rank < ranks.count(); ++rank) {
    const std::span<const float> row = rows[rank].floats();
    all += {row[0], row[1], row[2], row[3]};
  }
  return all;
}

Report::Attention attention_reached(const SparseTally& all) {
  if (all.heads == 0) return {};
  return {all.densities / all.heads, std::sqrt(all.squared_errors / all.heads), all.worst_error};
}

}  // namespace mutoscope
