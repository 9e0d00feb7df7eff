#pragma once

#include "engine/recipe.h"

namespace mutoscope {

// The request gets the defaults of sparse attention, if it asks for that, and the result is what `ops` should then use.
Sparsity resolve_sparsity(Request& request, const Ops& ops, const NoteSink& note);

// The result is what sparse attention has reached on all ranks, which make this call together. It is empty if the
// settings ask for none, or if the run is stopped.
std::optional<Report::Attention> attention_reached(const Request& settings, Ops& ops, const Ranks& ranks);

}  // namespace mutoscope
