#pragma once

#include "engine/recipe.h"

namespace mutoscope {

// The request gets the defaults of sparse attention, if it asks for that, and the result is what `ops` should then use.
Sparsity resolve_sparsity(Request& request, const Ops& ops, const NoteSink& note);

// All ranks make this call together. The result sums their tallies since the last call.
SparseTally take_tally_of_all(Ops& ops, const Ranks& ranks);
Report::Attention attention_reached(const SparseTally& all);

}  // namespace mutoscope
