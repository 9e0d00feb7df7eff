#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "core/tensor.h"

// These types describe block-sparse attention to every back end. docs/attention.md has the method.
namespace mutoscope {

// A run of tokens that comes before the video's own: text, audio, given frames or references.
struct Conditioning {
  int64_t tokens;
  bool is_audio = false;
};

// Where in a run a transformer's tokens attend to each other.
struct AttentionSite {
  // After the conditioning, the queries fill the grid in row-major order. A token may have several rows of queries. A
  // video's grid is [frames, rows, columns].
  Shape grid;
  int64_t layer;
  int64_t step = 0;
  std::vector<Conditioning> conditioning;
  // A model that was trained with video sparse attention (VSA) has this gate on its coarse branch, shaped as the
  // queries.
  Tensor coarse_gate;
};

// The default is dense attention.
struct Sparsity {
  // If `error` is set, each head takes the least density that stays within it.
  std::optional<double> error;
  double density = 1;
  bool regroups = false;

  bool is_dense() const { return !error && density == 1; }
};

// A SparseTally sums what sparse attention reached over heads, which are counted anew for each layer and pass.
struct SparseTally {
  double heads = 0;
  double densities = 0;
  double squared_errors = 0;
  double worst_error = 0;

  static SparseTally of_heads(int64_t count, double density = 1, double error = 0) {
    const auto heads = static_cast<double>(count);
    return {heads, heads * density, heads * error * error, error};
  }

  SparseTally& operator+=(const SparseTally& other) {
    heads += other.heads;
    densities += other.densities;
    squared_errors += other.squared_errors;
    worst_error = std::max(worst_error, other.worst_error);
    return *this;
  }
};

}  // namespace mutoscope
